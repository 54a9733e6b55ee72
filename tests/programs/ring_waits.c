/* For 0.3 s of CPU time, waits in io_uring_enter for timeouts: through glibc's syscall, or with
 * -DRAW by an instruction of its own. Then computes, since few samples fall between the waits.
 * Prints how many of those waits ended early, or "none". */
#define _GNU_SOURCE
#include "known.h"
#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static long enter(int ring, long submitted, long awaited) {
#ifdef RAW
  register long flags __asm__("r10") = IORING_ENTER_GETEVENTS, mask __asm__("r8") = 0;
  long result = SYS_io_uring_enter;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(ring), "S"(submitted), "d"(awaited), "r"(flags), "r"(mask)
                   : "rcx", "r11", "memory");
  return result;
#else
  return syscall(SYS_io_uring_enter, ring, submitted, awaited, IORING_ENTER_GETEVENTS, 0, 0);
#endif
}

int main(void) {
  struct io_uring_params parameters = {0};
  int ring = syscall(SYS_io_uring_setup, 1, &parameters), early = 0;
  if (ring < 0) return puts("none") < 0;
  char *rings = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
  struct io_uring_sqe *request =
      mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
  volatile unsigned *submitted = (unsigned *)(rings + parameters.sq_off.tail);
  volatile unsigned *taken = (unsigned *)(rings + parameters.cq_off.head);
  volatile unsigned *done = (unsigned *)(rings + parameters.cq_off.tail);
  struct __kernel_timespec pause = {0, 30000};
  while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 0.3) {
    *request = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (long)&pause, .len = 1};
    ++*submitted;
    enter(ring, 1, 0);
    while (enter(ring, 0, 1) != 0 || *done == *taken) early++;
    ++*taken;
  }
  SPIN(20);
  printf("%d\n", early);
  return 0;
}
