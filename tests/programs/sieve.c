/* Run:   sieve TURNS [STATUS]
 * Truth: prepare calls scan with 400 turns, and then the region bench_scan calls it with TURNS, a
 * multiple of 4. The comments say how often a line runs in one call. bench_other always does the
 * same work. */
#include "known.h"
#include <stdlib.h>
// clang-format off: the tests need each statement on a line of its own.
volatile long sink;

KEEP static void rare(void) { sink++; }

KEEP static void pick(long number) {
  switch (number % 8) {
  case 0:
    sink += 3;
    break;
  case 1:
    sink *= 5;
    break;
  case 2:
    sink ^= 7;
    break;
  case 3:
    sink >>= 1;
    break;
  case 4:
    sink |= 9;
    break;
  default:
    break;
  }
}

KEEP void scan(long turns) {
  for (long turn = 0; turn < turns; turn++) {
    sink += turn; /* TURNS times */
    if (turn % 4 == 3)
      rare(); /* TURNS / 4 times */
    if (sink == -1)
      abort(); /* never */
  }
}

KEEP void prepare(void) {
  scan(400);
  BARRIER();
}

KEEP void bench_scan(long turns) {
  scan(turns);
  BARRIER();
}

KEEP void bench_other(void) {
  for (long number = 0; number < 800000; number++)
    pick(number);
  BARRIER();
}

int main(int argc, char **argv) {
  prepare();
  bench_scan(strtol(argv[1], NULL, 10));
  bench_other();
  return argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
}
