/* A library whose constructor changes the environment, and then runs `./calls 30`. */
#include <stdlib.h>
__attribute__((constructor)) static void ready(void) {
  if (setenv("LIBRARY_READY", "1", 1) || system("./calls 30")) abort();
}
