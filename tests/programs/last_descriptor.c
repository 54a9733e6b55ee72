/* Loads a part of glibc with one descriptor free, and later says whether its code has changed
 * since. It waits for a line before each step, and frees another descriptor at SIGUSR1. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST_DESCRIPTORS 64

static void say_and_wait(const char *word) {
  puts(word);
  fflush(stdout);
  getchar();
}

static void free_another(int number) {
  (void)number;
  close(MOST_DESCRIPTORS - 2);
}

int main(void) {
  char loaded[64];
  signal(SIGUSR1, free_another);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){MOST_DESCRIPTORS, MOST_DESCRIPTORS});
  while (dup(0) >= 0) continue;
  close(MOST_DESCRIPTORS - 1);
  say_and_wait("ok");
#if __GLIBC_PREREQ(2, 34)
  void *part = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
#else
  void *part = dlopen("libpthread.so.0", RTLD_NOW);
#endif
  const void *hooked = part ? dlsym(part, "vfork") : 0;
  if (!hooked) return 1;
  memcpy(loaded, hooked, sizeof loaded);
  getchar();
  say_and_wait(memcmp(loaded, hooked, sizeof loaded) ? "changed" : "same");
}
