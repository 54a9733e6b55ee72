/* Truth: cheap and work are called 200,000 times each, and work takes all the time. */
#include "known.h"
KEEP void cheap(void) { BARRIER(); }
KEEP void work(void) { CHAIN(1500); }
int main(void) {
  for (int i = 0; i < 200000; i++) {
    cheap();
    work();
  }
  return 0;
}
