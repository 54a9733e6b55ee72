/* Run:   spawner HOW
 * Truth: the first program calls before 10 times. It then starts itself again in the way that HOW
 * names, and that calls after 7 times over 70 ms. A vfork child also calls in_child once. */
#define _GNU_SOURCE
#include "known.h"
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
static char *again[] = {"./spawner", "again", 0};
KEEP void before(void) { BARRIER(); }
KEEP void in_child(void) { BARRIER(); }
KEEP void after(void) { SPIN(1); }
KEEP void *replace(void *unused) {
  execv(again[0], again);
  abort();
}
int main(int argc, char **argv) {
  const char *how = argv[1];
  int status = 0;
  pid_t child = 0;
  pthread_t thread;
  if (!strcmp(how, "again")) {
    for (int i = 0; i < 7; i++) after();
    return 0;
  }
  /* glibc's own timer outlives an exec, and kills the next program if it fires early. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  execl("/", "a folder", (char *)0);
  for (int i = 0; i < 10; i++) before();
  if (!strcmp(how, "exec")) replace(0);
  if (!strcmp(how, "empty_environment")) execve(again[0], again, (char *[]){0});
  if (!strcmp(how, "fexecve")) fexecve(open(again[0], O_RDONLY), again, environ);
  if (!strcmp(how, "thread")) {
    pthread_create(&thread, 0, replace, 0);
    pthread_join(thread, 0);
  }
  if (!strcmp(how, "system")) return system("./spawner again") != 0;
  if (!strcmp(how, "posix_spawn")) posix_spawn(&child, again[0], 0, 0, again, environ);
  if (!strcmp(how, "fork") && !(child = fork())) replace(0);
  if (!strcmp(how, "vfork") && !(child = vfork())) {
    in_child();
    replace(0);
  }
  return waitpid(child, &status, 0) != child || status;
}
