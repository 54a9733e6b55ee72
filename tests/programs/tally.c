/* Truth: main calls walk(400), and then request 5 times, which calls walk(1000) and even(6). Each
 * turn of walk runs its line with the comment once. even and odd call each other, down to 0. */
#include "known.h"

static volatile long sum;

KEEP void walk(long turns) {
  for (long i = 0; i < turns; i++) {
    sum += i; /* A turn. */
  }
}
KEEP void even(int depth);
KEEP void odd(int depth) {
  even(depth - 1);
  BARRIER();
}
KEEP void even(int depth) {
  if (depth > 0) odd(depth - 1);
  BARRIER();
}
KEEP void request(void) {
  walk(1000);
  even(6);
  BARRIER();
}
KEEP void warm_up(void) { SPIN(5); }

int main(void) {
  walk(400);
  warm_up();
  for (int i = 0; i < 5; i++) request();
  return 0;
}
