/* Runs each action of hooks.h on a painted stack. Prints the most bytes that one has used, and then
 * a word for each other trace that they have left. Link it with -z now. */
#define _GNU_SOURCE
#include "hooks.h"
#include <errno.h>
#include <ucontext.h>

static char stack[1 << 14];

UNCOUNTED static size_t depth_of(void (*action)(void)) {
  static ucontext_t outside, inside;
  memset(stack, 'x', sizeof stack);
  getcontext(&inside);
  inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inside.uc_link = &outside;
  makecontext(&inside, action, 0);
  swapcontext(&outside, &inside);
  size_t untouched = 0;
  while (stack[untouched] == 'x') untouched++;
  return sizeof stack - untouched;
}

UNCOUNTED static int check_name(struct dl_phdr_info *object, size_t size, void *unused) {
  return !strncmp(object->dlpi_name, "/proc", 5);
}

UNCOUNTED static unsigned long descriptors(void) {
  unsigned long all = 0;
  for (int number = 0; number < 64; number++) all = all << 1 | (fcntl(number, F_GETFD) >= 0);
  return all;
}

UNCOUNTED int main(int argc, char **argv) {
  prepare(argc, argv);
  unsigned long before = descriptors();
  size_t deepest = 0;
  int errors = 0;
  for (int i = 0; ACTIONS[i]; i++) {
    errno = EDOM;
    size_t depth = depth_of(ACTIONS[i]);
    if (depth > deepest) deepest = depth;
    errors += errno != EDOM;
  }
  printf("%zu", deepest);
  /* The two execs fail. */
  if (errors != 2) printf(" errno");
  if (descriptors() != before) printf(" descriptors");
  if (dl_iterate_phdr(check_name, 0)) printf(" name");
  char *words[] = {"true", 0}, *broken[] = {"A=1", (char *)8, 0}, **volatile nowhere = (char **)8;
  if (!execve("/bin/sh", words, nowhere) || errno != EFAULT) printf(" array");
  if (!execve("/bin/sh", words, broken) || errno != EFAULT) printf(" string");
  puts("");
  return 0;
}
