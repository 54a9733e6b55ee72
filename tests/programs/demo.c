/* Four threads follow the Collatz sequences of the numbers up to 400,000. The program counts the
 * calls of halve and triple itself, and prints them. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <stdio.h>
enum { THREADS = 4, LIMIT = 400000 };
struct share {
  pthread_t thread;
  long first, halved, tripled;
} __attribute__((aligned(64)));
KEEP long halve(long n, struct share *share) {
  share->halved++;
  return n / 2;
}
KEEP long triple(long n, struct share *share) {
  share->tripled++;
  return 3 * n + 1;
}
KEEP void follow(long n, struct share *share) {
  while (n != 1) n = n % 2 ? triple(n, share) : halve(n, share);
}
KEEP void *worker(void *argument) {
  struct share *share = argument;
  pthread_setname_np(pthread_self(), "worker");
  for (long n = share->first; n <= LIMIT; n += THREADS) follow(n, share);
  return 0;
}
int main(void) {
  struct share shares[THREADS] = {0};
  long halved = 0, tripled = 0;
  for (int i = 0; i < THREADS; i++) {
    shares[i].first = i + 1;
    pthread_create(&shares[i].thread, 0, worker, &shares[i]);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(shares[i].thread, 0);
    halved += shares[i].halved;
    tripled += shares[i].tripled;
  }
  printf("halve %ld\ntriple %ld\nfollow %d\n", halved, tripled, LIMIT);
  return 0;
}
