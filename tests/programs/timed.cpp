// Calls functions whose names begin with t_ in every way that a timer could miss or upset. Each
// call that returns takes 200 us or more. Prints what its functions see of their callers. With an
// argument, it waits for a line first.
#include "known.h"
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>

static const int ROUNDS = 20;
static volatile int sink;
static jmp_buf escape;
static ucontext_t scheduler, coroutines[2];

extern "C" {
KEEP void rest(void) {
  usleep(200);
  BARRIER();
}
KEEP void t_plain(void) {
  rest();
  BARRIER();
}
KEEP int t_early(int number) {
  if (number % 2) return number;
  rest();
  return sink;
}
KEEP int t_recursive(int depth) {
  if (depth == 0) rest();
  int below = depth ? t_recursive(depth - 1) : 0;
  BARRIER();
  return below + 1;
}
KEEP void t_tail(void) { rest(); }
KEEP void t_library_tail(void) { usleep(200); }
static void (*volatile pointer)(void) = rest;
KEEP void t_pointer_tail(void) { pointer(); }
KEEP void t_by_pointer(void) { usleep(200); }
KEEP void t_switch(int number) {
  switch (number % 6) {
  case 0:
    sink += 3;
    break;
  case 1:
    sink ^= 5; // It falls through.
  case 2:
    sink *= 7;
    break;
  case 3:
    rest();
    BARRIER();
    return;
  case 4:
    sink -= 11;
    break;
  default:
    sink >>= 1;
  }
  rest();
  BARRIER();
}
KEEP void t_throws(int number) {
  rest();
  if (number % 2) throw number;
}
KEEP void t_jumps(int number) {
  rest();
  if (number % 2) longjmp(escape, 1);
}
KEEP void t_yields(int which) {
  swapcontext(&coroutines[which], &scheduler);
  BARRIER();
}
KEEP double t_floats(double one, long two, long three, long four, long five, long six, long seven,
                     long eight) {
  rest();
  return one * (double)(two + three * four + five * six + seven * eight);
}
KEEP void t_looks(void) {
  void *frames[16];
  long depth = backtrace(frames, 16);
  rest();
  printf("%ld %ld %d\n", depth, (char *)__builtin_return_address(0) - (char *)rest,
         frames[1] == __builtin_return_address(0));
}
KEEP void t_threaded(void) {
  rest();
  BARRIER();
}
KEEP void t_exits(void) { exit(0); }
}

static void coroutine(int which) {
  for (;;) t_yields(which);
}

static void *worker(void *) {
  for (int round = 0; round < ROUNDS; round++) t_threaded();
  return nullptr;
}

static void *resume(void *which) {
  swapcontext(&scheduler, &coroutines[(long)which]);
  return nullptr;
}

int main(int count, char **) {
  static char stacks[2][1 << 16];
  static void (*volatile by_pointer)(void) = t_by_pointer;
  if (count > 1 && (puts("ready"), fflush(stdout), getchar() == EOF)) return 1;
  for (long which = 0; which < 2; which++) {
    getcontext(&coroutines[which]);
    coroutines[which].uc_stack = {stacks[which], 0, sizeof stacks[which]};
    makecontext(&coroutines[which], (void (*)())coroutine, 1, (int)which);
    resume((void *)which);
  }
  for (volatile int round = 0; round < ROUNDS; round = round + 1) {
    t_plain();
    t_early(0);
    t_recursive(4);
    t_tail();
    t_library_tail();
    t_pointer_tail();
    by_pointer();
    t_switch(round);
    try {
      t_throws(round);
    } catch (int) {
    }
    if (!setjmp(escape)) t_jumps(round);
    // The coroutines return in turn, and one of them in a new thread each time.
    pthread_t thread;
    if (round % 2)
      pthread_create(&thread, nullptr, resume, (void *)1), pthread_join(thread, nullptr);
    else
      resume(nullptr);
  }
  printf("%f\n", t_floats(1.5, 2, 3, 4, 5, 6, 7, 8));
  t_looks();
  pthread_t threads[4];
  for (pthread_t &thread : threads) pthread_create(&thread, nullptr, worker, nullptr);
  for (pthread_t thread : threads) pthread_join(thread, nullptr);
  t_exits();
}
