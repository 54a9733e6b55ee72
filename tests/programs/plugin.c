/* Built twice, with -DWORK=NAME. Truth: each call of entry calls NAME once, for UNITS x 10 ms. */
#include "known.h"
#ifndef UNITS
#define UNITS 1
#endif
static KEEP void WORK(void) { SPIN(UNITS); }
void entry(void) {
  WORK();
  BARRIER();
}
