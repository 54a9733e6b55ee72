/* Two threads compute for 0.3 s each, while the main one waits for them. */
#include "known.h"
#include <pthread.h>

KEEP void *compute(void *nothing) {
  SPIN(30);
  return nothing;
}

int main(void) {
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, compute, 0);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
