/* Reaches code by tables. With an argument, it leaves out the label `rare`, which -fprofile-use
 * then moves to a cold part. Truth: scan is called 10 times, and same 101 times. */
#include "known.h"
#include <stdio.h>
#include <string.h>
int a, b, c;

KEEP long run(const char *next, long first) {
  static void *const labels[] = {&&add, &&twice, &&rare, &&end};
  volatile long cells[8];
  for (int i = 0; i < 8; i++) cells[i] = first + i;
  goto *labels[(int)*next++];
add:
  cells[0]++;
  goto *labels[(int)*next++];
twice:
  cells[1] *= 2;
  goto *labels[(int)*next++];
rare:
  cells[0] += cells[2] + cells[3] + cells[4] + cells[5] + cells[6] + cells[7];
  goto *labels[(int)*next++];
end:
  return cells[0] + cells[1] + cells[2] + cells[3] + cells[4] + cells[5] + cells[6] + cells[7];
}

/* One entry of its table is its own first instruction. */
KEEP const char *scan(const char *next) {
  for (;;) switch (*next++) {
    case 0:
      return next;
    case 1:
      continue;
    case 2:
      return next + a;
    case 3:
      return next + b;
    case 4:
      return next - c;
    case 5:
      return next + a + b;
    case 6:
      return next - a;
    default:
      return 0;
    }
}

/* Too short for a patch, and a packed pointer leads there. */
static KEEP int same(int value) { return value; }
KEEP int after_same(int value) { return value * 77 + 3; }
struct __attribute__((packed)) {
  char tag;
  int (*volatile function)(int);
} packed = {1, same};

int main(int argc, char **argv) {
  (void)argv;
  char ones[101] = {0};
  long sum = same(argc) + after_same(argc);
  memset(ones, 1, 100);
  for (int i = 0; i < 10; i++) sum += scan(ones) - ones;
  for (int i = 0; i < 100; i++) sum += packed.function(i);
  for (int i = 0; i < 1000; i++) sum += run(argc > 1 ? "\0\1\0\3" : "\0\1\2\0\3", 100);
  printf("%ld\n", sum);
  return 0;
}
