/* Truth at -O2: kernel is inlined into holder, where it spends 0.2 s and calls helper once.
 * split spends 0.2 s in split.cold. */
#include "known.h"
KEEP void helper(void) { BARRIER(); }
static inline __attribute__((always_inline)) void kernel(void) {
  helper();
  SPIN(20);
}
KEEP void holder(void) {
  kernel();
  BARRIER();
}
KEEP __attribute__((cold)) void unlikely(void) { BARRIER(); }
KEEP void split(int rarely) {
  if (rarely) {
    unlikely();
    SPIN(20);
    unlikely();
  }
  helper();
  BARRIER();
}
int main(int argc, char **argv) {
  holder();
  split(argc);
  return 0;
}
