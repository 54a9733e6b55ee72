/* Truth: main goes 30 calls down to step_left and step_right, with 0.1 s each, and then calls
 * aside, with 0.1 s. */
#include "known.h"
KEEP void step_left(void) { SPIN(10); }
KEEP void step_right(void) { SPIN(10); }
KEEP void landing(void) {
  step_left();
  step_right();
  BARRIER();
}
KEEP void descend(int depth) {
  depth > 1 ? descend(depth - 1) : landing();
  BARRIER();
}
KEEP void aside(void) { SPIN(10); }
int main(void) {
  descend(30);
  aside();
  return 0;
}
