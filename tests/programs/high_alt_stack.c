/* Truth: handler takes 0.3 s, on an alternate stack that lies above its thread's own. */
#include "known.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
enum { BYTES = 1 << 16 };
KEEP void handler(int signal) { SPIN(1); }
KEEP void *worker(void *area) {
  sigaltstack(&(stack_t){.ss_sp = area, .ss_size = BYTES}, 0);
  for (int i = 0; i < 30; i++)
    if (raise(SIGUSR1)) break;
  return 0;
}
int main(void) {
  /* Later mappings get lower addresses. */
  void *area = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  pthread_t thread;
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
  pthread_create(&thread, 0, worker, area);
  pthread_join(thread, 0);
}
