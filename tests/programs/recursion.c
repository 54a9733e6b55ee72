/* Truth: even and odd call each other, 20 times 100 deep; fib calls itself; nearly all
 * CPU time is in bottom (0.2 s) and tail (0.1 s). */
#include "known.h"
KEEP void bottom(void) { SPIN(1); }
KEEP void odd(int depth);
KEEP void even(int depth) {
  if (depth)
    odd(depth - 1);
  else
    bottom();
  BARRIER();
}
KEEP void odd(int depth) {
  even(depth - 1);
  BARRIER();
}
KEEP int fib(int n) {
  int r = n < 2 ? n : fib(n - 1) + fib(n - 2);
  BARRIER();
  return r;
}
KEEP void tail(void) { SPIN(10); }
int main(void) {
  for (int i = 0; i < 20; i++) even(100);
  tail();
  return fib(20) != 6765;
}
