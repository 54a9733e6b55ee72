/* Run:   churn spawn|threads|forks COUNT [wait], or with -DLOCK as: churn lock 0
 * Starts that many programs, threads or children, one after another, and prints by how many KiB its
 * address space, or the last child's, has grown since the tenth. Or prints how much mlockall locks.
 * Truth: each thread or child calls work once. */
#define _GNU_SOURCE
#include "hooks.h"
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>

KEEP void *work(void *nothing) { return nothing; }

KEEP void begin(void) {
  leaf();
  BARRIER();
}

UNCOUNTED static long size(void) {
  char text[64] = "";
  int file = open("/proc/self/statm", O_RDONLY);
  return read(file, text, sizeof text) > 0 && !close(file) ? 4 * atol(text) : -1;
}

UNCOUNTED int main(int argc, char **argv) {
  long before = 0, rounds = atol(argv[2]);
  prepare(argc, argv);
  begin();
#ifdef LOCK
  if (mlockall(MCL_CURRENT | MCL_FUTURE)) return 1;
#endif
  for (int i = 0; i < 600; i++) {
    char name[20];
    snprintf(name, sizeof name, "V%d", i);
    setenv(name, "1", 1);
  }
  for (int i = 0; i < rounds; i++) {
    pid_t child;
    pthread_t thread;
    if (i == 10) before = size();
    /* A launched program's exec waits for the recorder, so the forks can't outrun one that is kept
     * off the CPU. */
    int keeps_step = *argv[1] == 'f' && i % 50 == 0;
    if (*argv[1] == 's' || keeps_step)
      posix_spawn(&child, "/bin/true", 0, 0, (char *[]){"true", 0}, environ);
    if (*argv[1] == 't' && !pthread_create(&thread, 0, work, 0)) pthread_join(thread, 0);
    if (*argv[1] == 'f' && !usleep(500) && !fork()) {
      work(0);
      if (i == rounds - 1) dprintf(1, "%ld\n", size() - before);
      _exit(0);
    }
    while (wait(0) > 0) continue;
  }
  if (*argv[1] != 'f') printf("%ld\n", size() - before);
  return 0;
}
