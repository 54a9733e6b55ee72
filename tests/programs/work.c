/* Run:   work [UNITS [CALLS]]
 * Truth: toil has UNITS x 10 ms of CPU time, and handle is called CALLS times, as it is by a child.
 *
 * With no argument, it obeys each line of its input, and answers "ok", as it does at its start.
 *   spin N   toil uses N x 10 ms
 *   call N   handle is called N times, and calls parse once each time
 *   nap N    handle is called once, and sleeps for N ms
 * Unlike the puppet, it does not refer to mcount. */
#include "known.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void toil(long units) { SPIN(units); }

KEEP long parse(const char *text) { return strtol(text, 0, 10) + 1; }

KEEP void handle(long milliseconds) {
  if (parse("1") && milliseconds) usleep(milliseconds * 1000);
  BARRIER();
}

static void obey(const char *command, long number) {
  if (!strcmp(command, "spin")) toil(number);
  if (!strcmp(command, "nap")) handle(number);
  if (strcmp(command, "call")) return;
  for (long i = 0; i < number; i++) handle(0);
}

int main(int argc, char **argv) {
  if (argc > 1) obey("spin", strtol(argv[1], 0, 10));
  if (argc > 2) {
    pid_t child = fork();
    obey("call", strtol(argv[2], 0, 10));
    if (child) waitpid(child, 0, 0);
  }
  char line[64];
  while (argc == 1 && puts("ok") >= 0 && !fflush(stdout) && fgets(line, sizeof line, stdin)) {
    char *space = strchr(line, ' ');
    if (!space) return 1;
    *space = 0;
    obey(line, strtol(space + 1, 0, 10));
  }
  return 0;
}
