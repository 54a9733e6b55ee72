/* Truth: its one thread spends 0.3 s in its own code, and then 0.9 s in the kernel. */
#include "known.h"
#include <fcntl.h>
#include <unistd.h>
static char area[1 << 22];
int main(void) {
  SPIN(30);
  int zeros = open("/dev/zero", O_RDONLY);
  while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 1.2)
    if (read(zeros, area, sizeof area) < 0) return 1;
  return 0;
}
