/* Truth: the main thread ends first. The other then forks a child that ends at once, waits while
 * that child's probes are removed, and calls step 500 times. */
#include "known.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
static pthread_t first;
KEEP void step(void) { BARRIER(); }
KEEP void *survivor(void *unused) {
  pthread_join(first, 0);
  if (!fork()) _exit(0);
  wait(0);
  usleep(500000);
  for (int i = 0; i < 500; i++) step();
  return 0;
}
int main(void) {
  pthread_t thread;
  first = pthread_self();
  pthread_create(&thread, 0, survivor, 0);
  pthread_exit(0);
}
