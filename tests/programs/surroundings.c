/* Prints what a program inherits: its environment, descriptors, signal state and limits. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>
int main(void) {
  sigset_t blocked;
  struct rlimit files, locked;
  for (char **entry = environ; *entry; entry++) puts(*entry);
  FILE *first = fopen("/proc/self/environ", "r");
  for (int byte; first && (byte = getc(first)) != EOF;) putchar(byte ? byte : '\n');
  if (first) fclose(first);
  for (int fd = 0; fd < 200; fd++)
    if (fcntl(fd, F_GETFD) >= 0) printf("descriptor %d\n", fd);
  sigprocmask(SIG_BLOCK, 0, &blocked);
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    if (!sigaction(number, 0, &action))
      printf("signal %d: %d %d\n", number, sigismember(&blocked, number),
             action.sa_handler == SIG_IGN);
  }
  getrlimit(RLIMIT_NOFILE, &files);
  getrlimit(RLIMIT_MEMLOCK, &locked);
  printf("files %lu, page %lu\n", files.rlim_cur, getauxval(AT_PAGESZ));
  printf("locked %lu of %lu\n", locked.rlim_cur, locked.rlim_max);
  return 0;
}
