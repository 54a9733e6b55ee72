/* Truth: scan 100 calls, ~100% self. bulk makes 1 of them and causes ~100% of the CPU;
 * probe makes 99 and causes ~0%. bulk and probe are each called once by main. */
#include "known.h"
KEEP void scan(long units) { SPIN(units); }
KEEP void probe(void) {
  for (int i = 0; i < 99; i++) scan(0);
  __asm__ volatile("");
}
KEEP void bulk(void) {
  scan(40);
  __asm__ volatile("");
}
int main(void) {
  probe();
  bulk();
  return 0;
}
