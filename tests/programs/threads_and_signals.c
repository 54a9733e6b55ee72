/* Run:   threads_and_signals CALLS
 * Truth: step is called CALLS times by each of 8 workers, and once by each run of
 * on_tick, which interrupts them. The program prints how often on_tick ran. */
#include "known.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
static long calls, ticks;
KEEP void step(void) { BARRIER(); }
KEEP void on_tick(int signal) {
  step();
  __atomic_fetch_add(&ticks, 1, __ATOMIC_RELAXED);
}
KEEP void *worker(void *unused) {
  for (long i = 0; i < calls; i++) step();
  return 0;
}
int main(int argc, char **argv) {
  pthread_t threads[8];
  sigset_t alarm;
  calls = atol(argv[1]);
  signal(SIGALRM, on_tick);
  for (int i = 0; i < 8; i++) pthread_create(&threads[i], 0, worker, 0);
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &alarm, 0);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
  printf("%ld\n", ticks);
  return 0;
}
