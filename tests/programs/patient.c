/* Run:   ./patient   (waits 200 ms in epoll_wait, under a hail of signals that it ignores)
 * Truth: prints 0, the result of a wait that has timed out. */
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>
int main(void) {
  pid_t parent = getpid(), hail = fork();
  for (int i = 0; !hail; i++) {
    usleep(10000);
    if (i == 3000) kill(parent, SIGTERM);
    if (kill(parent, i % 2 ? SIGWINCH : SIGCONT)) _exit(0);
  }
  struct epoll_event event;
  printf("%d\n", epoll_wait(epoll_create1(0), &event, 1, 200));
  return kill(hail, SIGKILL);
}
