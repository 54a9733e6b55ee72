/* Points its own GOT entry for mcount at a function that does nothing. Link it with -z norelro.
 * Truth: unheard is called once, for 0.1 s, and no counter hears of that. */
#include "known.h"
__attribute__((no_instrument_function)) static void nothing(void) {}
KEEP void unheard(void) { SPIN(10); }
int main(void) {
  void (**entry)(void);
  __asm__("lea mcount@GOTPCREL(%%rip), %0" : "=r"(entry));
  *entry = nothing;
  unheard();
  return 0;
}
