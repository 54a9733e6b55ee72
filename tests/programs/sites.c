/* Run:   sites ROUNDS
 * Truth: each line that is marked calls leaf so many times a round. twice is inlined into first and
 *        second. first spends 0.2 s on one line of its own, and 0.1 s in the inlined rest. */
#include "known.h"
#include <stdlib.h>
KEEP void leaf(void) { BARRIER(); }
static inline __attribute__((always_inline)) void twice(void) {
  leaf(); /* 4 times, in twice */
  leaf(); /* 4 again, in twice */
}
static inline __attribute__((always_inline)) void rest(void) { SPIN(10); }
KEEP void first(int rounds) {
  for (int i = 0; i < rounds; i++) {
    leaf();  /* 1 time, in first */
    twice(); /* 2 times, through twice */
  }
  SPIN(20);
  rest();
  BARRIER();
}
KEEP void second(int rounds) {
  for (int i = 0; i < 3 * rounds; i++) twice();
  BARRIER();
}
int main(int argc, char **argv) {
  first(atoi(argv[1]));
  second(atoi(argv[1]));
  return 0;
}
