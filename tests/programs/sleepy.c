/* Waits in one long sleep, in 2,000 short ones and for a lock, and computes for 0.2 s. Then it
 * sleeps for 20 ms after each of 10 bursts of 2,000 switches. Prints the wall time of each kind of
 * wait, and its own. */
#include "known.h"
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#define TIMED(call)                                                                                \
  ({                                                                                               \
    double began_ = CPU_SECONDS(CLOCK_MONOTONIC);                                                  \
    call;                                                                                          \
    CPU_SECONDS(CLOCK_MONOTONIC) - began_;                                                         \
  })
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double contended;
static int there[2], back[2];

KEEP void nap(void) {
  usleep(300000);
  BARRIER();
}
KEEP void doze(void) {
  for (int i = 0; i < 2000; i++) usleep(100);
}
KEEP void compute(void) { SPIN(20); }
KEEP void contend(void) {
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
  BARRIER();
}
KEEP void chatter(void) {
  char byte = 0;
  for (int i = 0; i < 2000; i++)
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) _exit(1);
}
KEEP void breathe(void) {
  usleep(20000);
  BARRIER();
}
KEEP void *rival(void *nothing) {
  contended = TIMED(contend());
  char byte;
  while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {
  }
  return nothing;
}

int main(void) {
  double began = CPU_SECONDS(CLOCK_MONOTONIC), breathed = 0;
  pthread_t thread;
  if (pipe(there) || pipe(back)) return 1;
  pthread_mutex_lock(&lock);
  pthread_create(&thread, 0, rival, 0);
  double napped = TIMED(nap()), dozed = TIMED(doze());
  compute();
  pthread_mutex_unlock(&lock);
  for (int burst = 0; burst < 10; burst++) {
    chatter();
    breathed += TIMED(breathe());
  }
  close(there[1]);
  pthread_join(thread, 0);
  printf("%f %f %f %f %f\n", napped, dozed, contended, breathed,
         CPU_SECONDS(CLOCK_MONOTONIC) - began);
}
