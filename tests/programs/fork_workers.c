/* Truth over the 4 processes: prepare 10 calls, 25% of CPU (parent only);
 * crunch 30 calls, 75% (10 in each of 3 children). */
#include "known.h"
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
KEEP void prepare(void) { SPIN(1); }
KEEP void crunch(void) { SPIN(1); }
int main(void) {
  for (int i = 0; i < 10; i++) prepare();
  for (int k = 0; k < 3; k++) {
    pid_t p = fork();
    if (p < 0) return 2;
    if (!p) {
      for (int i = 0; i < 10; i++) crunch();
      exit(0);
    }
    waitpid(p, 0, 0);
  }
  return 0;
}
