/* Truth: idle, which only returns and is also called other_name, is called 20 times, 5 ms apart.
 * With an argument it is never called. */
#include "known.h"
#include <unistd.h>
KEEP void idle(void) { BARRIER(); }
void other_name(void) __attribute__((alias("idle")));
/* It follows idle, and so leaves padding after that for a patch. */
KEEP void rest(void) { usleep(5000); }
int main(int argc, char **argv) {
  for (int i = 0; i < 20 && argc == 1; i++) {
    idle();
    rest();
  }
  return 0;
}
