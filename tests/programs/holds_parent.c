/* Sleeps for a millisecond 3,000 times, while its parent's first thread is held still. Prints the
 * wall time of those sleeps. */
#include "known.h"
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void doze(void) {
  for (int i = 0; i < 3000; i++) usleep(1000);
}

int main(void) {
  pid_t parent = getppid();
  if (ptrace(PTRACE_SEIZE, parent, 0, 0) || ptrace(PTRACE_INTERRUPT, parent, 0, 0)) return 1;
  if (waitpid(parent, 0, __WALL) != parent) return 1;
  double began = CPU_SECONDS(CLOCK_MONOTONIC);
  doze();
  printf("%f\n", CPU_SECONDS(CLOCK_MONOTONIC) - began);
  return ptrace(PTRACE_DETACH, parent, 0, 0) != 0;
}
