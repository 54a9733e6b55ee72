/* Run:   unseen_plugin loads|maps|forks PLUGIN OTHER
 * Loads PLUGIN between two questions, each of which waits for a line, or maps that file itself.
 * Then it loads OTHER, calls that one's entry 5 times, and says whether PLUGIN has changed
 * meanwhile. Or it loads PLUGIN again and again as it forks, and prints how many children had
 * writable code. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int is_done;

static int has_writable_code(void) {
  static char maps[1 << 16];
  long length = 0, more, file = open("/proc/self/maps", O_RDONLY);
  while ((more = read(file, maps + length, sizeof maps - 1 - length)) > 0) length += more;
  return strstr(maps, " rwx") != 0;
}

static void *fork_all_along(void *writable) {
  for (int status; !is_done; *(int *)writable += status != 0) {
    if (!fork()) _exit(has_writable_code());
    wait(&status);
  }
  return 0;
}

static int load_amid_forks(const char *plugin) {
  pthread_t thread;
  int writable = 0;
  pthread_create(&thread, 0, fork_all_along, &writable);
  for (int i = 0; i < 100; i++) dlclose(dlopen(plugin, RTLD_NOW));
  is_done = 1;
  pthread_join(thread, 0);
  return printf("%d\n", writable) < 0;
}

static void ask(const char *question) {
  puts(question);
  fflush(stdout);
  getchar();
}

int main(int argc, char **argv) {
  static char before[1 << 20];
  char *code;
  long length = 16;
  if (!strcmp(argv[1], "forks")) return load_amid_forks(argv[2]);
  if (!strcmp(argv[1], "loads")) {
    ask("ready");
    code = dlsym(dlopen(argv[2], RTLD_NOW), "entry");
    ask("loaded");
  } else {
    int file = open(argv[2], O_RDONLY);
    if (file < 0) return 1;
    length = lseek(file, 0, SEEK_END);
    code = mmap(0, length, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  }
  memcpy(before, code, length);
  void (*entry)(void) = (void (*)(void))dlsym(dlopen(argv[3], RTLD_NOW), "entry");
  for (int i = 0; i < 5; i++) entry();
  return puts(memcmp(before, code, length) ? "changed" : "whole") < 0;
}
