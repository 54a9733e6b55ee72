/* With this pragma gcc keeps values in whichever registers a callee is seen to leave alone.
 * Truth: middle and leaf are called 1000 times each. */
#ifndef __clang__
#pragma GCC optimize("O2")
#endif
#include <stdio.h>
#define SEEN __attribute__((noinline)) static
SEEN unsigned long leaf(unsigned long x) { return 3 * x + 1; }
SEEN unsigned long middle(unsigned long x) { return leaf(x) + 1; }
int main(int argc, char **argv) {
  unsigned long a = argc, b = a + 1, c = b + 1, d = c + 1, e = d + 1, f = e + 1, g = f + 1,
                h = g + 1;
  unsigned long sum = 0;
  for (long i = 0; i < 1000L * argc; i++) {
    sum += middle(i);
    a += sum, b ^= a, c += b, d ^= c, e += d, f ^= e, g += f, h ^= g;
  }
  printf("%lu\n", a + b + c + d + e + f + g + h + sum);
  return 0;
}
