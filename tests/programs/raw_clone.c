/* Truth: two tasks that share memory and thread-local storage call step 2,000,000 times each. */
#define _GNU_SOURCE
#include "known.h"
#include <sched.h>
#include <sys/wait.h>
static char stack[1 << 16] __attribute__((aligned(16)));
KEEP void step(void) { BARRIER(); }
KEEP int work(void *unused) {
  for (int i = 0; i < 2000000; i++) step();
  return 0;
}
int main(void) {
  int child = clone(work, stack + sizeof stack, CLONE_VM | SIGCHLD, 0);
  work(0);
  return waitpid(child, 0, 0) != child;
}
