/* Run:   workloads CALLS UNITS
 * Truth: step is called CALLS times. grows spends UNITS x 10 ms, and steady 0.2 s. Built with
 *        -DEXTRA, every function moves, and extra is called 3 times. */
#include "known.h"
#include <stdlib.h>
#ifdef EXTRA
KEEP void extra(void) { CHAIN(10); }
#endif
KEEP void step(void) { BARRIER(); }
KEEP void grows(int units) { SPIN(units); }
KEEP void steady(void) { SPIN(20); }
int main(int argc, char **argv) {
  for (long calls = atol(argv[1]); calls > 0; calls--) step();
  grows(atoi(argv[2]));
  steady();
#ifdef EXTRA
  for (int i = 0; i < 3; i++) extra();
#endif
  return 0;
}
