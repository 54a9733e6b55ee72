/* Run:   many_threads THREADS
 * Truth: that many threads run in turn. The n-th, from 1, is named tn and calls step n times. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
KEEP void step(void) { BARRIER(); }
KEEP void *task(void *number) {
  char name[32];
  snprintf(name, sizeof name, "t%ld", (long)number);
  pthread_setname_np(pthread_self(), name);
  for (long i = 0; i < (long)number; i++) step();
  return 0;
}
int main(int argc, char **argv) {
  for (long n = 1; n <= atol(argv[1]); n++) {
    pthread_t thread;
    pthread_create(&thread, 0, task, (void *)n);
    pthread_join(thread, 0);
  }
  return 0;
}
