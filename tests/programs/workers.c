/* Run:   workers COUNT [strict]
 * Forks workers in turn. Any system call but its exit would kill a strict one.
 * Truth: each process calls step from 3000 places. */
#include "known.h"
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define TEN(code) code code code code code code code code code code
KEEP void step(void) { BARRIER(); }
KEEP void work(void) { TEN(TEN(TEN(step(); step(); step();))) BARRIER(); }
int main(int argc, char **argv) {
  int killed = 0, status;
  work();
  for (int i = 0; i < atoi(argv[1]); i++) {
    if (!fork()) {
      if (argc > 2) CONFINE();
      work();
      syscall(SYS_exit, 0);
    }
    killed += wait(&status) < 0 || status;
  }
  printf("%d killed\n", killed);
  return 0;
}
