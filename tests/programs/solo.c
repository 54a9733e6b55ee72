/* A program with no thread, so that an old glibc gives it no libpthread. It says "ok" at its start.
 * For each line of its input, step is called 1000 times. Then, by the line's first letter:
 *   f   a forked child calls in_child 50 times, and a vfork child 5 times
 *   e   vfork and execv, and then fork and fexecve, each run it to call in_exec 7 times
 *   r   after a clone that shares its memory, a raw fork calls in_child 50 times
 *   s   step is called 1000 times more, under seccomp's strict mode
 * It answers "ok" if its pid is what it was, and every child has ended well. */
#define _GNU_SOURCE
#include "known.h"
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#define TIMES(count, call)                                                                         \
  for (int i_ = 0; i_ < (count); i_++) call
KEEP void step(void) { BARRIER(); }
KEEP void in_child(void) { BARRIER(); }
KEEP void in_exec(void) { BARRIER(); }
__attribute__((no_instrument_function)) static int idle(void *unused) { return 0; }

int main(int argc, char **argv) {
  char line[64], *again[] = {argv[0], "again", 0};
  volatile int failed = 0;
  /* glibc's timer would kill the next program. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  if (argc > 1) {
    TIMES(7, in_exec());
    _exit(0);
  }
  while (write(1, failed ? "no\n" : "ok\n", 3) == 3 && read(0, line, 2) == 2) {
    TIMES(1000, step());
    if (*line == 'f' && !fork()) {
      TIMES(50, in_child());
      _exit(0);
    }
    if (*line == 'f' && !vfork()) {
      TIMES(5, in_child());
      _exit(0);
    }
    if (*line == 'e' && !vfork()) _exit(execv(*again, again));
    if (*line == 'e' && !fork()) _exit(fexecve(open(*again, O_RDONLY | O_CLOEXEC), again, environ));
    if (*line == 'r') {
      static char stack[1 << 16];
      clone(idle, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, 0);
      if (!syscall(SYS_fork)) {
        TIMES(50, in_child());
        _exit(0);
      }
    }
    if (*line == 's') {
      failed |= CONFINE();
      TIMES(1000, step());
      continue;
    }
    for (int status; wait(&status) > 0;) failed |= status;
    failed |= getpid() != syscall(SYS_getpid);
  }
  return (int)syscall(SYS_exit, failed);
}
