/* Preloaded into arcprof, this kills it before its Nth write of whole pages to another process,
 * where N is in the variable LAST_WRITE. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
  static int writes;
  char link[32], path[64] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  int is_to_process = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/mem") &&
                      !strncmp(path, "/proc/", 6);
  const char *last = getenv("LAST_WRITE");
  if (is_to_process && last && length >= 4096 && ++writes == atoi(last)) kill(getpid(), SIGKILL);
  return syscall(SYS_pwrite64, file, bytes, length, offset);
}
