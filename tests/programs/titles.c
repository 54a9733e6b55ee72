/* Run:   titles TITLE... PADDING
 * Truth: for each TITLE it forks a child, which writes "server: TITLE" over its arguments, as
 * nginx does, and then only waits. One more child sets no title. It prints "ok" once all are
 * ready, and they all end when its input does. */
#include "known.h"
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
KEEP void serve(int ready) {
  char byte = 0;
  if (write(ready, &byte, 1) == 1)
    while (read(0, &byte, 1) > 0) BARRIER();
}
int main(int argc, char **argv) {
  int ready[2];
  char title[64];
  size_t room = strchr(argv[argc - 1], 0) - argv[0];
  if (pipe(ready)) return 1;
  for (int i = 1; i < argc; i++) {
    if (fork()) {
      if (read(ready[0], title, 1) != 1) return 1;
      continue;
    }
    snprintf(title, sizeof title, "server: %s", argv[i]);
    if (i < argc - 1) strncpy(argv[0], title, room);
    serve(ready[1]);
    _exit(0);
  }
  puts("ok");
  fflush(stdout);
  while (wait(0) > 0) BARRIER();
  return 0;
}
