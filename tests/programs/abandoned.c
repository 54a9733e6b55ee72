/* One call site calls `timed`, which jumps to `work` and is abandoned there. It then calls `work`.
 * Truth: `timed` is called once, and never returns. */
#include "known.h"

void *way_out[5];
volatile int sink;

KEEP void leave(void) { __builtin_longjmp(way_out, 1); }
KEEP int work(int leaves) {
  if (leaves) leave();
  return sink * 1000 + 77;
}
KEEP int timed(int leaves) { return work(leaves + sink * 1000); }
int (*volatile steps[])(int) = {timed, work};

KEEP void attempt(int step) {
  if (!__builtin_setjmp(way_out)) sink = steps[step](step == 0) * 3 + 1000;
}

int main(void) {
  attempt(0);
  attempt(1);
}
