/* Run:   late_exec MILLISECONDS
 * Truth: before is called 10 times. So much later, another program takes this one's place. */
#include "known.h"
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>
KEEP void before(void) { BARRIER(); }
int main(int argc, char **argv) {
  /* glibc's own timer would outlive the exec. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  for (int i = 0; i < 10; i++) before();
  usleep(1000 * atoi(argv[1]));
  return execl("/bin/true", "true", (char *)0);
}
