/* Prints whether its call of probe leads there directly.
 * Truth: probe is called 1000 times. */
#include "known.h"
#include <stdio.h>
#include <string.h>
static KEEP int probe(void) {
  const char *after = __builtin_return_address(0);
  int distance;
  memcpy(&distance, after - 4, 4);
  return after + distance == (const char *)probe;
}
int main(void) {
  volatile int direct = 0;
  for (int i = 0; i < 1000; i++) direct = probe();
  puts(direct ? "direct" : "diverted");
  return 0;
}
