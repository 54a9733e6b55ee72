/* Run:   forks HOW
 * Truth: the parent calls step 1,000,000 times before it has a child, and as often after. The
 * child, made in the way that HOW names, calls it 3,000,000 times. With "thread", a new thread of
 * the child makes the first call there. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
KEEP void step(void) { BARRIER(); }
KEEP void *first(void *unused) { return unused; }
int main(int argc, char **argv) {
  const char *how = argv[1];
  int child = 0, status;
  for (int round = 0; round < 2; round++) {
    if (round == 1)
      child = !strcmp(how, "raw") ? syscall(SYS_fork) : !strcmp(how, "vfork") ? vfork() : fork();
    int is_child = round == 1 && !child;
    pthread_t thread;
    if (is_child && !strcmp(how, "thread") && !pthread_create(&thread, 0, first, 0))
      pthread_join(thread, 0);
    /* All of them go through the one call. */
    for (int i = 0; i < (is_child ? 3000000 : 1000000); i++) REACH(step)();
    if (is_child) _exit(0);
  }
  return waitpid(child, &status, 0) != child || status;
}
