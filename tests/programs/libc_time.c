/* Truth: 0.2 s in memset under via_memset, 0.2 s in snprintf under via_snprintf, 0.2 s in qsort
 * and compare under via_qsort, and 0.2 s in the vDSO and its callers under via_clock. */
#include "known.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static char area[1 << 20];
#define FOR_A_WHILE                                                                                \
  for (double end = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + 0.2;                                    \
       CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end;)
KEEP int compare(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }
KEEP void via_memset(void) { FOR_A_WHILE memset(area, 1, sizeof area); }
KEEP void via_snprintf(void) {
  FOR_A_WHILE for (int i = 0; i < 1000; i++) snprintf(area, 99, "%f %d", i / 7.0, i);
}
KEEP void via_qsort(void) { FOR_A_WHILE qsort(area, 2000, 64, compare); }
KEEP void via_clock(void) {
  struct timespec now;
  FOR_A_WHILE for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}
int main(void) {
  via_memset();
  via_snprintf();
  via_qsort();
  via_clock();
  return 0;
}
