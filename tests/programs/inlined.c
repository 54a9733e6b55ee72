/* Truth: holder is called 10 times. Its inlined hot takes 0.3 s, and its inlined cool 0.1 s. */
#include "known.h"
static inline __attribute__((always_inline)) void hot(void) { SPIN(3); }
static inline __attribute__((always_inline)) void cool(void) { SPIN(1); }
KEEP void holder(void) {
  hot();
  cool();
}
int main(void) {
  for (int i = 0; i < 10; i++) holder();
}
