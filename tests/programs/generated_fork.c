/* Forks by a system call in generated code.
 * Truth: parent and child then call work 100 million times each. */
#include "known.h"
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void work(void) { BARRIER(); }

int main(void) {
  /* mov $57, %eax; syscall; ret */
  static const char code[] = "\xb8\x39\0\0\0\x0f\x05\xc3";
  void *room =
      mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(room, code, sizeof code);
  int child = ((int (*)(void))room)();
  for (int i = 0; i < 100000000; i++) work();
  if (!child) _exit(0);
  return wait(0) != child;
}
