/* As many threads as the argument says sleep five times for 0.2 s, beginning one after another. */
#include "known.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

KEEP void *sleeper(void *nothing) {
  for (int i = 0; i < 5; i++) usleep(200000);
  return nothing;
}

int main(int count, char **arguments) {
  static pthread_t threads[4096];
  int wanted = count > 1 ? atoi(arguments[1]) : 1;
  for (int i = 0; i < wanted; i++) {
    if (pthread_create(&threads[i], 0, sleeper, 0)) return 1;
    if (i % 8 == 0) usleep(1000);
  }
  for (int i = 0; i < wanted; i++) pthread_join(threads[i], 0);
}
