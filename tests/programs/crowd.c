/* Run:   crowd [LIMIT_ON_ADDRESS_SPACE]
 * Keeps 500 threads alive at once, and then maps 150 MiB more. Prints its size in KiB before that.
 * Truth: each thread calls work once. */
#include "known.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define THREADS 500
static pthread_barrier_t all_here;

KEEP void *work(void *nothing) {
  pthread_barrier_wait(&all_here);
  pthread_barrier_wait(&all_here);
  return nothing;
}

int main(int argc, char **argv) {
  pthread_t threads[THREADS];
  long pages = 0;
  if (argc > 2) dlopen(argv[2], RTLD_NOW);
  if (argc > 1) setrlimit(RLIMIT_AS, &(struct rlimit){atol(argv[1]), atol(argv[1])});
  pthread_barrier_init(&all_here, 0, THREADS + 1);
  for (int i = 0; i < THREADS; i++)
    if (pthread_create(threads + i, 0, work, 0)) return 1;
  pthread_barrier_wait(&all_here);
  FILE *sizes = fopen("/proc/self/statm", "r");
  if (!sizes || fscanf(sizes, "%ld", &pages) != 1) return 2;
  if (mmap(0, 150 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 3;
  pthread_barrier_wait(&all_here);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
  return printf("%ld\n", 4 * pages) < 0;
}
