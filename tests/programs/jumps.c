/* Truth: leap is called 100 times and leaves by longjmp. A coroutine calls in_coroutine 20 times,
 * for 0.2 s. landing is reached 30 times, by a tail call from hop at -O2. */
#include "known.h"
#include <setjmp.h>
#include <ucontext.h>
static jmp_buf back;
static ucontext_t outside, inside;
static char stack[1 << 16];
KEEP void leap(void) { longjmp(back, 1); }
KEEP void in_coroutine(void) { SPIN(1); }
KEEP void coroutine(void) {
  for (;;) {
    in_coroutine();
    swapcontext(&inside, &outside);
  }
}
KEEP void landing(void) { BARRIER(); }
KEEP void hop(void) { landing(); }
int main(void) {
  for (volatile int i = 0; i < 100; i++)
    if (!setjmp(back)) leap();
  getcontext(&inside);
  inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&inside, coroutine, 0);
  for (volatile int i = 0; i < 20; i++) swapcontext(&outside, &inside);
  for (int i = 0; i < 30; i++) hop();
  return 0;
}
