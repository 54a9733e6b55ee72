/* Waits in epoll_wait, in its only thread. At its start and for each line of its input, it says how
 * often that wait was interrupted, and how often it has handled SIGUSR1. */
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>
static volatile int handled;
static void on_signal(int number) { handled++; }
int main(void) {
  int poller = epoll_create1(0), interrupted = 0;
  struct epoll_event event = {EPOLLIN};
  signal(SIGUSR1, on_signal);
  epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
  for (char line[32]; printf("%d %d\n", interrupted, handled) > 0 && !fflush(stdout);) {
    while (epoll_wait(poller, &event, 1, -1) < 0) interrupted++;
    if (read(0, line, sizeof line) <= 0) break;
  }
  return 0;
}
