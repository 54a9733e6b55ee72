/* Truth: two threads call fill, which has a frame of 200 KiB, for some microseconds at a time: once
 * from once, and three times from thrice. In between, other functions run at the same depth. With
 * -DBY_POINTER, those calls are indirect. */
#include "known.h"
#include <pthread.h>
#include <stdio.h>
KEEP void fill(void) {
  char buffer[200 << 10];
  for (int i = 0; i < 200; i++) snprintf(buffer, sizeof buffer, "%f", i * 1.5);
}
KEEP void other(void) { CHAIN(5000); }
KEEP void once(void) {
  REACH(fill)();
  other();
  BARRIER();
}
KEEP void thrice(void) {
  for (int i = 0; i < 3; i++) REACH(fill)();
  other();
  BARRIER();
}
KEEP void *work(void *unused) {
  while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 0.5) once(), thrice();
  return unused;
}
int main(void) {
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, work, 0);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
