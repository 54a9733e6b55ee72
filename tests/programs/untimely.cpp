// Calls whose ends are easy to mistake. One instruction calls `failing` and `working` in turn, and
// both end in a jump to `finish` or into libc. `failing` never returns, and `forking` returns
// twice.
#include "known.h"
#include <csetjmp>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

static jmp_buf escape;
static volatile int way;

extern "C" {
KEEP void finish(void) { BARRIER(); }
KEEP void fail(void) {
  if (way % 2) throw 1;
  longjmp(escape, 1);
}
KEEP void failing(void) {
  fail();
  if (way < 2)
    finish();
  else
    usleep(1);
}
KEEP void working(void) {
  if (way < 2)
    finish();
  else
    usleep(1);
}
KEEP void dispatch(void (*handler)(void)) {
  handler();
  BARRIER();
}
KEEP int forking(void) {
  int child = fork();
  BARRIER();
  return child;
}
}

int main(int, char **arguments) {
  for (way = 0; way < 4; way = way + 1) {
    try {
      if (!setjmp(escape)) dispatch(failing);
    } catch (int) {
    }
    dispatch(working);
    if (!forking()) _exit(0);
    wait(nullptr);
  }
  return strlen(arguments[0]) == 0;
}
