/* Build: with -ffunction-sections -fuse-ld=lld -Wl,--icf=all
 * Truth: leaf has 600 calls, from caller. The linker folds it with twin, which is never called. */
#include "known.h"
KEEP void twin(long turns) { CHAIN(turns); }
KEEP void leaf(long turns) { CHAIN(turns); }
KEEP void caller(void) {
  for (int i = 0; i < 600; i++) leaf(100000);
}
int main(int argc, char **argv) {
  caller();
  if (argc > 5) twin(1);
  return 0;
}
