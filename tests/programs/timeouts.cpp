// Throws out of a timer's handler 100 times while a loop makes calls, and prints how many
// destructors ran. Build it with -fnon-call-exceptions. With an argument, it first says "ok", and
// then does that once for each empty line that it reads.
#include "known.h"
#include <csignal>
#include <cstdio>
#include <unistd.h>

static volatile int sink, destroyed;

struct Guard {
  __attribute__((no_instrument_function)) ~Guard() { destroyed = destroyed + 1; }
};

KEEP void leaf() { sink = 1; }

KEEP void spin() {
  for (ualarm(1000, 0);;) leaf();
}

static void time_out_often() {
  void (*volatile opaque)() = spin;
  destroyed = 0;
  for (int i = 0; i < 100; i++) {
    try {
      Guard guard;
      opaque();
    } catch (int) {
      sink = 0;
    }
  }
  printf("%d\n", destroyed);
}

int main(int argc, char **) {
  struct sigaction timeout = {};
  timeout.sa_handler = [](int) { throw 1; };
  timeout.sa_flags = SA_NODEFER;
  sigaction(SIGALRM, &timeout, nullptr);
  signal(SIGPROF, SIG_IGN);
  if (argc == 1)
    time_out_often();
  else
    for (puts("ok"); !fflush(stdout) && getchar() == '\n';) time_out_often();
}
