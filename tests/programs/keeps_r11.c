/* Keeps %r11 over calls, which the ABI does not promise but glibc's mcount allows.
 * Truth: idle and echo are called 1000 times each. */
#include "known.h"
#include <stdio.h>
static long seen;
KEEP void idle(void) { BARRIER(); }
KEEP void echo(void) { __asm__ volatile("mov %%r11, %0" : "=m"(seen)); }
int main(void) {
  int wrong = 0;
  for (long i = 0; i < 1000; i++) {
    long kept;
    __asm__ volatile("mov %1, %%r11\n call idle\n mov %%r11, %0" : "=r"(kept) : "r"(i) : "r11");
    __asm__ volatile("mov %0, %%r11\n call echo" : : "r"(i) : "r11", "memory");
    wrong += kept != i || seen != i;
  }
  printf("%d\n", wrong);
  return 0;
}
