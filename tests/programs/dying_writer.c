/* Preloaded into arcprof, this kills it before its Nth write of whole pages to another process,
 * where N is in the variable LAST_WRITE, or before its Nth message, where N is in LAST_MESSAGE. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void count(int *so_far, const char *variable) {
  const char *last = getenv(variable);
  if (last && ++*so_far == atoi(last)) kill(getpid(), SIGKILL);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
  static int messages;
  count(&messages, "LAST_MESSAGE");
  return syscall(SYS_sendmsg, socket, message, flags);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
  static int writes;
  char link[32], path[64] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  int is_to_process = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/mem") &&
                      !strncmp(path, "/proc/", 6);
  if (is_to_process && length >= 4096) count(&writes, "LAST_WRITE");
  return syscall(SYS_pwrite64, file, bytes, length, offset);
}
