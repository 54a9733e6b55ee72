/* Calls delegate once, which takes 0.05 s itself. Its child takes 0.2 s before it would return. */
#include "known.h"
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
KEEP void delegate(void) {
  if (!fork()) {
    SPIN(20);
    exit(0);
  }
  SPIN(5);
  wait(0);
  BARRIER();
}
int main(void) {
  delegate();
  return 0;
}
