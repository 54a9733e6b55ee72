// Threads call, throw, take signals and fork until its input ends, and check every result.
// It answers each line with "ok", and aborts if anything is wrong.
#include "known.h"
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

static std::atomic<bool> is_over;

static void expect(bool is_right) {
  if (!is_right) abort();
}

KEEP long work_leaf(long a) { return a + 1; }
KEEP double work_floats(double a, double b) { return a * b + (double)work_leaf(1); }
KEEP long work_deep(long depth) { return depth ? work_leaf(work_deep(depth - 1)) : 0; }
KEEP void work_throws(long a) {
  if (work_leaf(a) == 8) throw 8;
}

KEEP void work_calls() { expect(work_deep(9) == 9 && work_floats(1.5, 2) == 5); }

KEEP void work_catches() {
  try {
    work_throws(7);
    abort();
  } catch (int thrown) {
    expect(thrown == 8);
  }
}

KEEP void work_forks() {
  int status = 0;
  const pid_t child = fork();
  if (!child) {
    work_calls();
    _exit(0);
  }
  expect(waitpid(child, &status, 0) == child && status == 0);
  std::thread(work_calls).join();
}

static void repeat(void (*work)()) {
  while (!is_over) work();
}

int main() {
  signal(SIGALRM, [](int) { work_calls(); });
  const itimerval often = {{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  std::thread threads[] = {std::thread(repeat, work_calls), std::thread(repeat, work_calls),
                           std::thread(repeat, work_catches), std::thread(repeat, work_forks)};
  char line[32];
  do {
    puts("ok");
    fflush(stdout);
  } while (fgets(line, sizeof line, stdin));
  is_over = true;
  for (std::thread &thread : threads) thread.join();
  return 0;
}
