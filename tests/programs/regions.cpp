// Run:   regions
// Truth: each `request_*` calls `inside` as often as its comment says, and malloc only where it
// says so. `outside` is called after each, and never under one.
#include "known.h"
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static std::jmp_buf back;
static void *volatile kept;

extern "C" {
KEEP void inside() { BARRIER(); }
KEEP void outside() { BARRIER(); }

// Once, and malloc three times. It ends in a tail call into libc.
KEEP void request_allocating() {
  inside();
  for (int i = 0; i < 3; i++) kept = std::malloc(100);
  std::free(kept);
}

// Once for each level.
KEEP void request_recursing(int depth) {
  if (depth > 1) request_recursing(depth - 1);
  inside();
  BARRIER();
}

// Once each.
KEEP void request_throwing() {
  inside();
  throw 1;
}

KEEP void request_jumping() {
  inside();
  std::longjmp(back, 1);
}

KEEP void request_nesting() {
  request_recursing(2);
  inside();
  BARRIER();
}

// Once in the parent, and once in the child.
KEEP pid_t request_forking() {
  pid_t child = fork();
  inside();
  return child;
}

// Once in the handler, whose stack is above the thread's, and once after it.
KEEP void request_signalled() {
  std::raise(SIGUSR1);
  inside();
  BARRIER();
}
}

static void *in_thread(void *alternate) {
  stack_t stack = {alternate, 0, 1 << 16};
  sigaltstack(&stack, nullptr);
  request_signalled();
  outside();
  return nullptr;
}

int main() {
  for (int i = 0; i < 5; i++) request_allocating(), outside();
  request_recursing(4), outside();
  try {
    request_throwing();
  } catch (int) {
    outside();
  }
  if (!setjmp(back)) request_jumping();
  outside();
  request_nesting(), outside();
  pid_t child = request_forking();
  outside();
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);

  struct sigaction action = {};
  action.sa_handler = [](int) {
    inside();
    BARRIER();
  };
  action.sa_flags = SA_ONSTACK;
  sigaction(SIGUSR1, &action, nullptr);
  char alternate[1 << 16];
  for (int i = 0; i < 3; i++) {
    pthread_t thread;
    pthread_create(&thread, nullptr, in_thread, alternate);
    pthread_join(thread, nullptr);
  }
}
