/* Works on every thread until its input ends, and checks all the while that nothing harms it.
 * It answers each line with the number of faults so far: wrong results, interrupted waits, lost
 * signals and failed children. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
static atomic_long faults;
static sem_t handled;

KEEP double mix(long a, long b, long c, long d, long e, long f, double x, double y) {
  return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * x + 8 * y;
}
KEEP void *check(void *rounds) {
  for (long i = 0; i < (long)rounds; i++) faults += mix(i, i, i, i, i, i, i, i) != 36.0 * i;
  return 0;
}
KEEP void on_signal(int number) {
  check((void *)3);
  sem_post(&handled);
}

static void *compute(void *unused) {
  for (;; usleep(200)) check((void *)2000);
  return unused;
}

static void *sleep_for_ever(void *unused) {
  struct epoll_event event;
  for (int poller = epoll_create1(0);; faults++) epoll_wait(poller, &event, 1, -1);
  return unused;
}

static void *churn(void *worker) {
  for (;; usleep(5000)) {
    pthread_t thread;
    int status;
    pthread_create(&thread, 0, check, (void *)100);
    pthread_join(thread, 0);
    if (!fork()) _exit(check((void *)100) || faults);
    faults += wait(&status) < 0 || status;
    pthread_kill(*(pthread_t *)worker, SIGRTMIN);
    faults += sem_timedwait(&handled, &(struct timespec){time(0) + 30}) != 0;
  }
}

int main(void) {
  static pthread_t worker, other;
  /* Without glibc's timer, only a profiler can interrupt a wait. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  signal(SIGRTMIN, on_signal);
  pthread_create(&worker, 0, compute, 0);
  pthread_create(&other, 0, compute, 0);
  pthread_create(&other, 0, sleep_for_ever, 0);
  pthread_create(&other, 0, churn, &worker);
  char line[32];
  do {
    printf("%ld\n", (long)faults);
    fflush(stdout);
  } while (fgets(line, sizeof line, stdin));
  _exit(faults != 0);
}
