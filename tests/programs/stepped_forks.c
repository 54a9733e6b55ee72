/* Run:   stepped_forks quiet|calls
 * A signal handler forks after each instruction of a thread's first call, and of moncontrol(1).
 * With "calls", each child makes a call before it leaves the handler. Prints the number of
 * children, and of those that were killed.
 * Truth: each child calls step 1000 times. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#define UNCOUNTED __attribute__((no_instrument_function))
#define TRAP_FLAG 0x100
void moncontrol(int on);
static volatile int handler_calls, is_child, is_over, children;
static int turns[2];
KEEP void step(void) { BARRIER(); }
KEEP void first(void) { BARRIER(); }
KEEP void work(void) {
  for (int i = 0; i < 1000; i++) REACH(step)();
  BARRIER();
}
UNCOUNTED static void on_step(int signal, siginfo_t *info, void *context) {
  char turn;
  if (!is_over && fork()) {
    children++;
    return;
  }
  /* A child that ran at once would win every race for memory, and the parent would never end. */
  if (!is_over && read(turns[0], &turn, 1) != 1) _exit(1);
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
  is_child = !is_over;
  if (is_child && handler_calls) REACH(first)();
}
UNCOUNTED static void *run(void *unused) {
  __asm__ volatile(
      "sub $128, %%rsp\n pushf\n orq %0, (%%rsp)\n popf\n add $128, %%rsp" ::"i"(TRAP_FLAG)
      : "memory", "cc");
  REACH(first)();
  moncontrol(0);
  moncontrol(1);
  is_over = 1;
  if (!is_child) return 0;
  work();
  _exit(0);
}
int main(int argc, char **argv) {
  pthread_t thread;
  int status, killed = 0;
  if (pipe(turns)) return 1;
  handler_calls = argv[1][0] == 'c';
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
  pthread_create(&thread, 0, run, 0);
  pthread_join(thread, 0);
  for (int i = 0; i < children; i++)
    killed += write(turns[1], "", 1) != 1 || wait(&status) < 0 || status;
  printf("%d %d\n", children, killed);
  return 0;
}
