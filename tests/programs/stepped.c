// Takes a signal after each instruction of a call. With "trace", its handler checks that a
// backtrace reaches main. With "exit", it ends the thread, after one more instruction each time,
// and the thread's cleanup must run. Prints the instructions in no file, and those at which that
// failed. It is C++, or C with -fexceptions.
#ifndef __cplusplus
#define _GNU_SOURCE
#endif
#include "known.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#define UNCOUNTED __attribute__((no_instrument_function))
#define TRAP_FLAG 0x100L
static int steps, last_step, in_no_file, failures, destroyed;
static bool is_over;
static void *in_main;

KEEP long callee(long a) {
  volatile long room[40];
  room[0] = a;
  __asm__ volatile("" ::: "rbx", "r12", "r13", "r14", "r15");
  return room[0];
}

KEEP void stepped(bool is_traced) {
  is_over = false;
  if (is_traced)
    __asm__ volatile("pushf\n orq %0, (%%rsp)\n popf" ::"i"(TRAP_FLAG) : "memory", "cc");
  REACH(callee)(1);
  is_over = true;
  BARRIER();
}

UNCOUNTED static void on_step(int number, siginfo_t *details, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  Dl_info file;
  bool has_file = dladdr((void *)registers[REG_RIP], &file);
  if (is_over) registers[REG_EFL] &= ~TRAP_FLAG;
  if (++steps == last_step) {
    in_no_file += !has_file;
    pthread_exit(NULL);
  }
  if (last_step) return;
  void *frames[32];
  bool reaches_main = false;
  for (int i = backtrace(frames, 32); i--;) reaches_main |= frames[i] == in_main;
  in_no_file += !has_file;
  failures += !reaches_main;
}

static void destroy(int *guard) { destroyed++; }

KEEP void *run(void *unused) {
  __attribute__((cleanup(destroy))) int guard;
  in_main = __builtin_return_address(0);
  // The compiler must not know that it throws nothing.
  void (*volatile opaque)(bool) = stepped;
  opaque(false);
  opaque(true);
  return NULL;
}

int main(int argc, char **argv) {
  struct sigaction action = {};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, NULL);
  // The first backtrace loads the unwinder, which a signal handler may not do.
  backtrace(&in_main, 1);
  if (!strcmp(argv[1], "trace")) run(NULL);
  if (!strcmp(argv[1], "exit")) {
    do {
      pthread_t thread;
      steps = 0;
      last_step++;
      pthread_create(&thread, NULL, run, NULL);
      pthread_join(thread, NULL);
    } while (steps == last_step);
    failures = last_step - destroyed;
  }
  printf("%d %d\n", in_no_file, failures);
  return 0;
}
