/* Run:   waiter [SIGNAL]
 * Calls before 40 times and prints its pid. Then, for each line of input, it calls after, runs a
 * shell and prints how many of that signal it has caught. At the end of input it prints "done". */
#include "known.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static volatile sig_atomic_t caught;
KEEP void on_signal(int number) {
  caught++;
  if (write(1, "caught\n", 7) < 0) _exit(1);
}
KEEP void before(void) { BARRIER(); }
KEEP void after(void) { BARRIER(); }
int main(int argc, char **argv) {
  char line[16];
  setlinebuf(stdout);
  if (argc > 1) signal(atoi(argv[1]), on_signal);
  for (int i = 0; i < 40; i++) before();
  printf("%d\n", getpid());
  while (fgets(line, sizeof line, stdin)) {
    after();
    printf("%d\n", system("true") ? -1 : caught);
  }
  puts("done");
  return 0;
}
