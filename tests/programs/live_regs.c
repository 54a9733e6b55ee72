/* Guard for a new mcount: r10 (static chain, realigned frames), vector arguments and al must
 * survive. Truth: prints ok, exit 0. inner 1000 calls from outer (1 call); realigned, eight,
 * varargs 1000 each. CPU ~0. */
#include "known.h"
#include <stdarg.h>
#include <stdio.h>
KEEP long outer(long base) {
  long acc = base;
  KEEP void inner(long d) { acc += d; }
  for (int i = 0; i < 1000; i++) inner(2);
  return acc;
}
KEEP long realigned(long a, long b, long c, long d, long e, long f, long g, long h) {
  volatile long fixed[4] __attribute__((aligned(64))), vla[a];
  fixed[0] = g;
  vla[0] = h;
  return fixed[0] + vla[0] + b + c + d + e + f;
}
KEEP double eight(double a, double b, double c, double d, double e, double f, double g, double h) {
  return a + b + c + d + e + f + g + h;
}
KEEP double varargs(int n, ...) {
  va_list v;
  va_start(v, n);
  double s = 0;
  while (n--) s += va_arg(v, double);
  va_end(v);
  return s;
}
int main(void) {
  int bad = outer(5) != 2005;
  for (int i = 0; i < 1000; i++)
    bad |= (realigned(1, 2, 3, 4, 5, 6, 7, 8) != 35) | (eight(1, 2, 3, 4, 5, 6, 7, 8) != 36) |
           (varargs(2, 1.5, 2.5) != 4);
  puts(bad ? "BAD" : "ok");
  return bad;
}
