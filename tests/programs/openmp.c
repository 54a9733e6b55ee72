/* Truth: four OpenMP threads call cell 40 times in all, for 0.4 s. */
#include "known.h"
KEEP void cell(void) { SPIN(1); }
int main(void) {
#pragma omp parallel for num_threads(4) schedule(static)
  for (int i = 0; i < 40; i++) cell();
  return 0;
}
