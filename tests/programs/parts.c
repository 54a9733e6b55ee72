/* Truth at -O2: kernel is inlined into holder, where it spends 0.2 s and calls helper once.
 * split spends 0.2 s in split.cold. The program then spends 0.2 s calling labs through the PLT. */
#include "known.h"
#include <stdlib.h>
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
KEEP void through_plt(void) {
  for (double end = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + 0.2;
       CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end;)
    for (long i = 0; i < 100000; i++) {
      long x = labs(i);
      __asm__ volatile("" : "+r"(x));
    }
}
int main(int argc, char **argv) {
  holder();
  split(argc);
  through_plt();
  return 0;
}
