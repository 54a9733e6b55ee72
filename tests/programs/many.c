/* Run:   many threads|forks|plugins COUNT
 * Keeps so many idle threads alive at once, forks so many children in turn, or loads ./p1.so,
 * ./p2.so and so on. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all_here;

static void *idle(void *nothing) {
  pthread_barrier_wait(&all_here);
  usleep(200000);
  return nothing;
}

static int threads(int count) {
  static pthread_t made[10000];
  pthread_barrier_init(&all_here, 0, count);
  for (int i = 0; i < count; i++)
    if (i == 10000 || pthread_create(made + i, 0, idle, 0)) return 1;
  for (int i = 0; i < count; i++) pthread_join(made[i], 0);
  return 0;
}

int main(int argc, char **argv) {
  int count = atoi(argv[2]);
  if (*argv[1] == 't') return threads(count);
  for (int i = 1; i <= count; i++) {
    char path[32];
    snprintf(path, sizeof path, "./p%d.so", i);
    if (*argv[1] == 'p' && !dlopen(path, RTLD_NOW)) return 1;
    if (*argv[1] == 'f' && !fork()) _exit(0);
    wait(0);
  }
  return 0;
}
