/* Actions that each lead into some of arcprof's code. A program that has this first says "ok" and
 * waits for a line, if its last argument is "wait". */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "known.h"
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define UNCOUNTED __attribute__((no_instrument_function))

void moncontrol(int on);

KEEP void leaf(void) { BARRIER(); }

UNCOUNTED static void count(void) {
  void (*volatile pointer)(void) = leaf;
  for (int i = 0; i < 2; i++) {
    leaf();
    pointer();
  }
}

UNCOUNTED static void load(void) {
  if (_r_debug.r_brk) ((void (*)(void))_r_debug.r_brk)();
}

/* The test makes this file: a dynamic program that may not be executed. */
UNCOUNTED static void execute(void) { execve("unfit", (char *[]){"unfit", 0}, environ); }

UNCOUNTED static void execute_by_descriptor(void) {
  int file = open("unfit", O_RDONLY);
  fexecve(file, (char *[]){"unfit", 0}, environ);
  close(file);
}

UNCOUNTED static void borrow_memory(void) {
#ifndef WITHOUT_VFORK
  if (!vfork()) _exit(0); // NOLINT: vfork is the point
  wait(0);
#endif
}

UNCOUNTED static void pause_profile(void) {
#ifndef WITHOUT_PAUSE
  moncontrol(0);
  moncontrol(1);
#endif
}

UNCOUNTED static int visit(struct dl_phdr_info *object, size_t size, void *unused) { return 0; }

UNCOUNTED static void look_up(void) {
#ifdef DLFO_EH_SEGMENT_TYPE
  struct dl_find_object found;
  _dl_find_object(&found, &found);
#endif
  dl_iterate_phdr(visit, 0);
}

/* These pass through the agent too, and timers give it work there. */
UNCOUNTED static void call_kernel(void) {
  static char name[16];
  static struct sigaction action = {.sa_handler = (void (*)(int))leaf};
  static stack_t none = {.ss_flags = SS_DISABLE};
  sigaction(SIGUSR1, &action, 0);
  sigaltstack(&none, &(stack_t){0});
  prctl(PR_GET_NAME, name);
  syscall(SYS_getpid);
}

static void (*const ACTIONS[])(void) = {
    count,         load,          count,   execute,     execute_by_descriptor,
    borrow_memory, pause_profile, look_up, call_kernel, 0};

UNCOUNTED static void prepare(int argc, char **argv) {
  /* glibc's timer would put its frames on any stack. */
  signal(SIGPROF, SIG_IGN);
  if (strcmp(argv[argc - 1], "wait")) return;
  puts("ok");
  fflush(stdout);
  getchar();
}
