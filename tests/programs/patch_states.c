/* For each number N on its input, takes a signal after each instruction of a call. After the Nth
 * it says "paused" and waits for a line, so that its code can be patched under it. Then it prints
 * the instructions, and how often a backtrace did not reach main or the result was wrong. */
#define _GNU_SOURCE
#include "known.h"
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100L
static volatile int steps, pause_at, failures, is_over;
static void *in_main;
static char line[32];

KEEP long work_leaf(long a) { return a + 1; }
KEEP long work_tail(long a) { return work_leaf(a * 3); }
KEEP long work_outer(long a) { return a > 0 ? work_tail(a) + work_leaf(a) : 0; }

static void on_step(int number, siginfo_t *details, void *context) {
  if (is_over) ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
  if (++steps == pause_at) {
    puts("paused");
    if (!fgets(line, sizeof line, stdin)) exit(1);
    // The agent blocks signals as it patches, so that is done here and not between steps.
    failures += work_outer(2) != 10;
  }
  void *frames[32];
  int reaches_main = 0;
  for (int i = backtrace(frames, 32); i--;) reaches_main |= frames[i] == in_main;
  failures += !reaches_main;
}

KEEP void stepped(void) {
  in_main = __builtin_return_address(0);
  failures += work_outer(1) != 6;
  steps = is_over = 0;
  __asm__ volatile("pushf\n orq %0, (%%rsp)\n popf" ::"i"(TRAP_FLAG) : "memory", "cc");
  long result = work_outer(5);
  is_over = 1;
  failures += result != 22;
}

int main(void) {
  struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
  sigaction(SIGTRAP, &action, NULL);
  setlinebuf(stdout);
  // The first backtrace loads the unwinder, which a signal handler may not do.
  backtrace(&in_main, 1);
  for (puts("ok"); fgets(line, sizeof line, stdin); printf("%d %d\n", steps, failures)) {
    pause_at = atoi(line);
    stepped();
  }
  return 0;
}
