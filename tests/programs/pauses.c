/* 100 threads wake every 20 ms and make a call. It answers each line with the longest that one of
 * those calls has taken since the last line, and the longest that a thread has overslept, in
 * microseconds. */
#include "known.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>
static atomic_long longest_call, longest_sleep;

KEEP void step(void) { BARRIER(); }

static void *tick(void *unused) {
  for (;;) {
    double began = CPU_SECONDS(CLOCK_MONOTONIC);
    usleep(20000);
    double woke = CPU_SECONDS(CLOCK_MONOTONIC);
    step();
    long call = 1e6 * (CPU_SECONDS(CLOCK_MONOTONIC) - woke), late = 1e6 * (woke - began) - 20000;
    if (call > longest_call) longest_call = call;
    if (late > longest_sleep) longest_sleep = late;
  }
  return unused;
}

int main(void) {
  pthread_t thread;
  char line[32];
  for (int i = 0; i < 100; i++, usleep(200)) pthread_create(&thread, 0, tick, 0);
  do {
    printf("%ld %ld\n", atomic_exchange(&longest_call, 0), atomic_exchange(&longest_sleep, 0));
    fflush(stdout);
  } while (fgets(line, sizeof line, stdin));
  _exit(0);
}
