/* Truth: the command ends at once. Its daemon closes every descriptor, leaves the folder, sleeps
 * for 3 s and then calls serve 25 times. */
#define _GNU_SOURCE
#include "known.h"
#include <unistd.h>
KEEP void serve(void) { BARRIER(); }
int main(void) {
  if (fork() || setsid() < 0 || fork() || chdir("/")) _exit(0);
  closefrom(0);
  sleep(3);
  for (int i = 0; i < 25; i++) serve();
  _exit(0);
}
