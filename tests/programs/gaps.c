/* Run:   ./gaps
 * Spins on the time-stamp counter, and prints the share of that time in which it was interrupted.
 * Unlike a wall time, that does not move with the speed of a shared core. */
#include <stdio.h>
#include <x86intrin.h>
enum { CYCLES = 1000000000, SHORTEST_GAP = 1000 };
int main(void) {
  unsigned long long start = __rdtsc(), last = start, gaps = 0;
  while (last - start < CYCLES) {
    unsigned long long now = __rdtsc();
    if (now - last > SHORTEST_GAP) gaps += now - last;
    last = now;
  }
  printf("%f\n", (double)gaps / (double)(last - start));
  return 0;
}
