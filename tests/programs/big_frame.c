/* Run:   big_frame ROUNDS
 * Truth: slurp has a frame of 64 KiB, and all the time. In each round, first calls it for 30 ms,
 * and second for 10 ms at the same depth, through a function that ends with a jump to it. With no
 * rounds, outer calls it for 10 ms from a frame of 1 MiB, and the program ends at once. */
#include "known.h"
#include <stdio.h>
#include <stdlib.h>
#define FOR_SECONDS(seconds)                                                                       \
  for (double end_ = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + (seconds);                             \
       CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end_;)
KEEP void slurp(void) {
  char buffer[64 << 10];
  for (int i = 0; i < 200; i++) snprintf(buffer, sizeof buffer, "%f", i * 1.5);
}
KEEP void relay(void) { slurp(); }
KEEP void first(void) { FOR_SECONDS(0.03) slurp(); }
KEEP void second(void) { FOR_SECONDS(0.01) relay(); }
KEEP void outer(int rounds) {
  char buffer[1 << 20];
  snprintf(buffer, sizeof buffer, "%d", rounds);
  FOR_SECONDS(rounds ? 0 : 0.01) slurp();
  for (int i = 0; i < rounds; i++) first(), second();
}
int main(int argc, char **argv) {
  outer(atoi(argv[1]));
  BARRIER();
}
