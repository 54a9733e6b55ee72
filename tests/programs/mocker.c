/* Makes a function return 2. WAY says how it gets to write there. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
enum { BY_GLIBC, BY_SYSCALL, BY_PROC, IN_A_COPY };
#ifndef WAY
#define WAY BY_GLIBC
#endif
void replace(void *function) {
  /* mov $2, %eax; ret */
  static const char code[] = {'\xb8', 2, 0, 0, 0, '\xc3'};
  const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
  char *page = (char *)function - (uintptr_t)function % 4096;
  /* Some kernels refuse this. */
  if (WAY == BY_PROC &&
      pwrite(open("/proc/self/mem", O_RDWR), code, sizeof code, (off_t)function) > 0)
    return;
  if (WAY == IN_A_COPY) {
    char *copy = mmap(0, 4096, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(memcpy(copy, page, 4096), 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page);
  }
  if (WAY == BY_SYSCALL)
    syscall(SYS_mprotect, page, 8192, all);
  else
    mprotect(page, 8192, all);
  memcpy(function, code, sizeof code);
}
