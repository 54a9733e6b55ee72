/* Has one of its functions replaced, as some test frameworks do, by code that it was linked with or
 * else by a plugin.
 * Truth: answer is called once, and returns 1 before and 2 after. */
#include "known.h"
#include <dlfcn.h>
#include <stdio.h>
KEEP int answer(void) { return 1; }
int main(void) {
  int before = REACH(answer)();
  void (*replace)(void *) = dlsym(dlopen(0, RTLD_NOW), "replace");
  if (!replace) replace = dlsym(dlopen("./mocker.so", RTLD_NOW), "replace");
  replace(answer);
  printf("%d %d\n", before, REACH(answer)());
  return 0;
}
