/* Run:   calls CALLS [THREADS]
 * Truth: leaf is called CALLS times by loop, in each thread. */
#include "known.h"
#include <pthread.h>
#include <stdlib.h>
static long calls;
KEEP long leaf(long x) {
  BARRIER();
  return x + 1;
}
KEEP void *loop(void *unused) {
  long sum = 0;
  for (long i = 0; i < calls; i++) sum = REACH(leaf)(sum);
  return (void *)sum;
}
int main(int argc, char **argv) {
  pthread_t threads[64];
  int count = argc > 2 ? atoi(argv[2]) : 0;
  calls = atol(argv[1]);
  if (!count) return (long)loop(0) != calls;
  for (int i = 0; i < count; i++) pthread_create(&threads[i], 0, loop, 0);
  for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
  return 0;
}
