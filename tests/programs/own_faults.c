/* Its handlers know a faulting instruction by its address. One leaves the function, one skips the
 * instruction, and one mends the cause. Prints "0 5 7 1". With an argument, it does so again for
 * each line of its input. */
#define _GNU_SOURCE
#include "known.h"
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

/* Each faults in the bytes that a patch replaces. */
long left(const long *place), skipped(const long *place), retried(const long *place), trapped(void);
#define FUNCTION(name, code)                                                                       \
  __asm__(".text\n .p2align 4\n .type " #name ", @function\n" #name ":\n .cfi_startproc\n" code    \
          "\n ret\n .cfi_endproc\n .size " #name ", . - " #name)
FUNCTION(left, "mov (%rdi), %rax\n add $0, %rax");
FUNCTION(skipped, "mov (%rdi), %rax\n mov $5, %eax");
FUNCTION(retried, "xor %eax, %eax\n add (%rdi), %rax\n add $7, %rax");
FUNCTION(trapped, "xor %eax, %eax\n div %eax\n mov $1, %eax");

static long *page;
KEEP long zero(void) { return 0; }

static void on_fault(int number, siginfo_t *details, void *context) {
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*next == (greg_t)left) {
    *next = (greg_t)zero;
  } else if (*next == (greg_t)skipped) {
    *next += 3;
  } else if (*next == (greg_t)retried + 2) {
    mprotect(page, 4096, PROT_READ);
  } else if (*next == (greg_t)trapped + 2 && (greg_t)details->si_addr == *next) {
    *next += 2;
  } else {
    _exit(3);
  }
}

int main(int count, char **arguments) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, 0), sigaction(SIGFPE, &action, 0);
  setlinebuf(stdout);
  do {
    page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("%ld %ld %ld %ld\n", left(0), skipped(0), retried(page), trapped());
  } while (count > 1 && getchar() != EOF);
  return 0;
}
