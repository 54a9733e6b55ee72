/* Run:   ./abnormal_end return|term|int|kill|abort|_exit
 * Truth, in every mode: serve 30 calls from main, ~100% of CPU.
 * Shell status must stay 0, 143, 130, 137, 134, 7 respectively. */
#include "known.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
KEEP void serve(void) { SPIN(1); }
int main(int argc, char **argv) {
  const char *how = argc > 1 ? argv[1] : "term";
  for (int i = 0; i < 30; i++) serve();
  if (!strcmp(how, "term")) raise(SIGTERM);
  if (!strcmp(how, "int")) {
    signal(SIGINT, SIG_DFL);
    raise(SIGINT);
  }
  if (!strcmp(how, "kill")) raise(SIGKILL);
  if (!strcmp(how, "abort")) abort();
  if (!strcmp(how, "_exit")) _exit(7);
  return 0;
}
