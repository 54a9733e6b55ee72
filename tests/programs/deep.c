/* Run:   deep DEPTH
 * Truth: bottom spends 0.2 s under DEPTH frames of descend, each of 4 KiB. */
#include "known.h"
#include <stdlib.h>
KEEP void bottom(void) { SPIN(20); }
KEEP void descend(int depth) {
  volatile char frame[4096];
  frame[0] = 0;
  if (depth > 1)
    descend(depth - 1);
  else
    bottom();
  frame[1] = frame[0];
}
int main(int argc, char **argv) {
  descend(atoi(argv[1]));
  return 0;
}
