/* Built twice, with -DWORK=NAME. Truth: each call of entry calls NAME once, for 10 ms. */
#include "known.h"
static KEEP void WORK(void) { SPIN(1); }
void entry(void) {
  WORK();
  BARRIER();
}
