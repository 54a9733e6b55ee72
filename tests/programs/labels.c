// Truth: each function has computed gotos to labels that the code before them runs on into.
// `step` runs once for each of the first three labels, and so 300 times for each function.
#include "known.h"
#include <stdio.h>

KEEP long step(long value) { return value + 1; }

#define CHOICES                                                                                    \
  switch (value % 6) {                                                                             \
  case 0:                                                                                          \
    value += 3;                                                                                    \
  case 1:                                                                                          \
    value *= 7;                                                                                    \
    break;                                                                                         \
  case 2:                                                                                          \
    value ^= 99;                                                                                   \
  case 3:                                                                                          \
    value -= 5;                                                                                    \
    break;                                                                                         \
  case 4:                                                                                          \
    value <<= 1;                                                                                   \
  case 5:                                                                                          \
    value = ~value;                                                                                \
  }

#define LABELS                                                                                     \
  first:                                                                                           \
  value = value * 3 + 1;                                                                           \
  second:                                                                                          \
  value ^= value >> 3;                                                                             \
  third:                                                                                           \
  value = step(value + 0x1234567) * 5;                                                             \
  fourth:                                                                                          \
  return (value - 7) & 0xffffff;

#define BY_DISTANCES(name, type)                                                                   \
  KEEP long name(int label, long value) {                                                          \
    static const type table[] = {0, &&second - &&first, &&third - &&first, &&fourth - &&first};    \
    CHOICES goto *(&&first + table[label]);                                                        \
    LABELS                                                                                         \
  }

BY_DISTANCES(by_shorts, short)
BY_DISTANCES(by_ints, int)
BY_DISTANCES(by_longs, long)

KEEP long by_packed(int label, long value) {
  static const struct __attribute__((packed)) {
    char tag;
    void *address;
  } table[] = {{1, &&first}, {2, &&second}, {3, &&third}, {4, &&fourth}};
  goto *table[label].address;
  LABELS
}

int main(void) {
  long (*const functions[])(int, long) = {by_shorts, by_ints, by_longs, by_packed};
  long value = 1;
  for (int turn = 0; turn < 1600; turn++) value = functions[turn / 400](turn % 4, value);
  printf("%ld\n", value);
}
