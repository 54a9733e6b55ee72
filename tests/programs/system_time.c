/* Truth: reader spends 0.3 s, nearly all of it in the kernel. */
#include "known.h"
#include <fcntl.h>
#include <unistd.h>
static char area[1 << 22];
KEEP int reader(int zeros) {
  for (double end = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + 0.3;
       CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end;)
    if (read(zeros, area, sizeof area) < 0) return 1;
  return 0;
}
int main(void) {
  int failed = reader(open("/dev/zero", O_RDONLY));
  BARRIER();
  return failed;
}
