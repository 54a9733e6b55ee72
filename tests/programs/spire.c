/* Truth: main spends 0.3 s itself, and 0.01 s at the end of 80 calls of climb. */
#include "known.h"
KEEP void climb(int steps) {
  if (steps > 1) climb(steps - 1);
  if (steps == 1) SPIN(1);
  BARRIER();
}
int main(void) {
  climb(80);
  SPIN(30);
  return 0;
}
