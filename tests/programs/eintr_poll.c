/* Run:   ./eintr_poll [mask]   ("mask": the worker blocks all signals, as pool threads often do)
 * Truth: prints interrupted=0 and exits 0, as without -pg; chunk 40 calls, ~100% of CPU. */
#include "known.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static int done[2];
KEEP void chunk(void) { SPIN(1); }
KEEP void *worker(void *mask) {
  if (mask) {
    sigset_t s;
    sigfillset(&s);
    pthread_sigmask(SIG_BLOCK, &s, 0);
  }
  for (int i = 0; i < 40; i++) chunk();
  close(done[1]);
  return 0;
}
int main(int argc, char **argv) {
  pthread_t t;
  int hits = 0;
  if (pipe(done)) return 2;
  pthread_create(&t, 0, worker, argc > 1 ? argv[1] : 0);
  struct pollfd p = {done[0], POLLIN, 0};
  while (poll(&p, 1, -1) < 0 && errno == EINTR) hits++;
  pthread_join(t, 0);
  printf("interrupted=%d\n", hits);
  return hits != 0;
}
