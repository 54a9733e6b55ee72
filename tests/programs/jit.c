/* Run:   jit [COMMAND]
 * Generates a function that calls callback, and names it in /tmp/perf-PID.map, whose path it
 * prints. A child then does the same at the same address. COMMAND is run on each file, as $MAP.
 * With $NEXT, it executes that in place of the child. If that is jit, it adds "next code".
 * With $SHARED, the code is in a shared mapping of a memfd.
 * Truth: "parent's code" takes 0.2 s, and "child's code" 0.1 s. */
#include "known.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; call *%rsi; pop %rbp; ret */
static const char code[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\xff\xd6\x5d\xc3";
KEEP void callback(void) { BARRIER(); }
KEEP void run(void *page, const char *name, double seconds, const char *command) {
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, getenv("IS_NEXT") ? "a" : "w");
  if (!map) exit(1);
  fprintf(map, "%lx %zx %s\n", (unsigned long)page, sizeof code, name);
  if (fclose(map) || puts(path) < 0 || fflush(stdout) || setenv("MAP", path, 1)) exit(1);
  if (command && system(command)) exit(2);
  double end = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + seconds;
  while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end)
    ((void (*)(long, void (*)(void)))page)(1000000, callback);
}
int main(int argc, char **argv) {
  const int access = PROT_READ | PROT_WRITE | PROT_EXEC;
  int file = getenv("SHARED") ? (int)syscall(SYS_memfd_create, "code", 0) : -1;
  if (file >= 0 && ftruncate(file, 4096)) return 1;
  const int kind = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void *page = memcpy(mmap(0, 4096, access, kind, file, 0), code, sizeof code);
  if (getenv("IS_NEXT")) {
    run(page, "next code", 0.1, argv[1]);
    return 0;
  }
  run(page, "parent's code", 0.2, argv[1]);
  if (getenv("NEXT") && setenv("IS_NEXT", "1", 1)) return 1;
  const char *next = getenv("NEXT");
  if (next) return execv(next, argv);
  if (!fork()) run(page, "child's code", 0.1, argv[1]);
  wait(0);
}
