/* Run:   ./patient   (waits 200 ms in epoll_wait, under a hail of signals that it ignores)
 * Truth: prints 0, the result of a wait that has timed out. */
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>
static void pelt(pid_t parent) {
  for (int i = 0; i < 3000 && !kill(parent, i % 2 ? SIGWINCH : SIGCONT); i++) usleep(10000);
  _exit(kill(parent, SIGTERM));
}
int main(void) {
  /* glibc's timer has a handler, which would end the wait. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  pid_t parent = getpid(), hail = fork();
  if (hail < 0) return 1;
  if (!hail) pelt(parent);
  struct epoll_event event;
  printf("%d\n", epoll_wait(epoll_create1(0), &event, 1, 200));
  return kill(hail, SIGKILL);
}
