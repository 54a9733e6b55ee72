/* Run:   hand_on MICROSECONDS [thread|wait] COMMAND...
 * Calls step until the process has used so much CPU time, and then becomes the command, with
 * glibc's timer running. With `thread`, another thread does the exec. With `wait`, it first says
 * "ok" and waits for a line. With no command, it prints whether it was started with that timer
 * running. */
#include "known.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

KEEP void step(void) { BARRIER(); }

static void *become(void *words) {
  char **command = words;
  execvp(*command, command);
  exit(98);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    struct itimerval timer;
    getitimer(ITIMER_PROF, &timer);
    return puts(timer.it_interval.tv_usec ? "running" : "stopped") < 0;
  }
  char **command = argv + 2;
  if (!strcmp(*command, "wait")) {
    command++;
    if (write(1, "ok\n", 3) != 3 || getchar() == EOF) return 97;
  }
  do step();
  while (CPU_SECONDS(CLOCK_PROCESS_CPUTIME_ID) * 1e6 < strtod(argv[1], 0));
  if (strcmp(*command, "thread")) become(command);
  pthread_t thread;
  pthread_create(&thread, 0, become, command + 1);
  return pthread_join(thread, 0);
}
