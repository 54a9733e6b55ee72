/* gcc 12 emits fold.isra.0 and scale.constprop.0 (check with nm).
 * Truth: fold 30 calls, 60% of CPU; scale 20 calls, 40%; all from main.
 * frame_dummy and never_called take no time and make no calls; never_called has 0 calls. */
#include "known.h"
struct box {
  long units, other[7];
};
KEEP void never_called(void) { __asm__ volatile("nop"); }
static __attribute__((noinline)) void fold(const struct box *b) {
  long u = b->units;
  SPIN(u);
}
static __attribute__((noinline)) void scale(long units) { SPIN(units); }
int main(int argc, char **argv) {
  struct box b = {argc}; /* run without arguments */
  for (int i = 0; i < 30; i++) fold(&b);
  for (int i = 0; i < 20; i++) scale(1);
  return 0;
}
