/* Run:   relay TURNS OTHER, built twice with -DWORK=NAME.
 * Truth: the two programs execute each other, and each of the turns calls its NAME 100 times. */
#include "known.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
KEEP void WORK(void) { BARRIER(); }
int main(int argc, char **argv) {
  char left[16];
  /* glibc's timer would kill the next program. */
  signal(SIGPROF, SIG_IGN);
  for (int i = 0; i < 100; i++) WORK();
  snprintf(left, sizeof left, "%d", atoi(argv[1]) - 1);
  return *left == '0' ? 0 : execl(argv[2], argv[2], left, argv[0], NULL);
}
