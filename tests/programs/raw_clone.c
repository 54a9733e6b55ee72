/* Truth: two tasks that share memory and thread-local storage call step 2,000,000 times each.
 * With an argument, it first says "ok" and waits for a line. */
#define _GNU_SOURCE
#include "known.h"
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
static char stack[1 << 16] __attribute__((aligned(16)));
KEEP void step(void) { BARRIER(); }
KEEP int work(void *unused) {
  for (int i = 0; i < 2000000; i++) step();
  return 0;
}
int main(int argc, char **argv) {
  if (argc > 1 && puts("ok") && !fflush(stdout)) getchar();
#ifdef COMPUTED
  static volatile int flags = CLONE_VM | SIGCHLD;
#else
  const int flags = CLONE_VM | SIGCHLD;
#endif
#ifdef OWN_INSTRUCTION
  long child = 56;
  __asm__ volatile("syscall\n test %%eax, %%eax\n jnz 1f\n call work\n"
                   "mov $60, %%eax\n xor %%edi, %%edi\n syscall\n 1:"
                   : "+a"(child)
                   : "D"((long)flags), "S"(stack + sizeof stack)
                   : "rcx", "r11", "memory");
#else
  int child = clone(work, stack + sizeof stack, flags, 0);
#endif
  work(0);
  return waitpid(child, 0, 0) != child;
}
