/* Run:   near [paused]
 * Reaches a function by a pointer and by a jump. Prints "near" if what that function calls as
 * mcount is reached directly, and is in no file that the loader knows.
 * Truth: target is called 2000 times, and adds up all of its arguments. With "paused", it is then
 * called as often again while profiling is off. */
#define _GNU_SOURCE
#include "known.h"
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
void moncontrol(int on);
KEEP long target(long a, long b, long c, long d, long e, long f) { return a + b + c + d + e + f; }
KEEP long jumper(long a, long b, long c, long d, long e, long f) {
  return target(a, b, c, d, e, f);
}
static __typeof__(&target) volatile pointer = target;

KEEP const char *counter_of(const unsigned char *code) {
  int distance;
  Dl_info file;
  while (*code != 0xe8 && memcmp(code, "\xff\x15", 2)) code++;
  if (*code != 0xe8) return "far";
  memcpy(&distance, code + 1, 4);
  return dladdr(code + 5 + distance, &file) ? "far" : "near";
}

int main(int argc, char **argv) {
  for (int round = 0; round < argc; round++) {
    moncontrol(round == 0);
    for (long i = 0; i < 1000; i++)
      if (pointer(i, 1, 2, 4, 8, 16) != i + 31 || jumper(i, 1, 2, 4, 8, 16) != i + 31) return 1;
  }
  puts(counter_of((const unsigned char *)pointer));
  return 0;
}
