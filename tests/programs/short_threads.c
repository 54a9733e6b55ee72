/* Truth: 2000 threads, each shorter than one sampling period, call task once; task
 * holds most of the CPU time. The program prints its own CPU seconds. */
#include "known.h"
#include <pthread.h>
#include <stdio.h>
KEEP void *task(void *unused) {
  CHAIN(300000);
  return 0;
}
int main(void) {
  for (int i = 0; i < 2000; i++) {
    pthread_t thread;
    pthread_create(&thread, 0, task, 0);
    pthread_join(thread, 0);
  }
  printf("%f\n", CPU_SECONDS(CLOCK_PROCESS_CPUTIME_ID));
  return 0;
}
