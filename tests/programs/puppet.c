/* Does as each line of its input says, and answers "ok". It answers at its start too.
 * With an argument, it leaves that to a child and ends at once.
 *   call N          step is called N times
 *   threads N       4 new threads call step N times each
 *   idle N          N threads wait, and call step when told to by `wake CALLS`
 *   fork N          3 children, and 3 children of each, call step N times each, taking turns
 *   confined-fork N a child that may only read, write and exit calls step N times
 *   nobody-fork N   so does a child that has become the user nobody
 *   nested-fork N   so does the second process of a new pid namespace
 *   vfork N         a vfork child calls step N times
 *   spin N          burn uses N x 10 ms
 *   plugin PATH N   the library's entry is called N times, and it is unloaded
 *   flip N          N times, red.so's entry is called once and blue.so's twice, as by `plugin`
 *   apart           later plugins get a namespace, and a glibc, of their own
 *   confine HOW     it enters a chroot, a new network or an undumpable state
 *   run COMMAND     a shell runs the command
 *   exec PATH       it becomes that program; `thread-exec PATH` does so from another thread
 *   leave           the main thread ends, and another goes on
 *   lock            its memory is locked, now and in future
 *   allow           Yama lets any process of its user enter it
 *   scribble SEED   any System V memory of its own is overwritten
 *   linked          answers "changed" unless its GOT has the mcount that it had at the start
 *   untouched       answers "changed" unless mcount is as the file has it */
#define _GNU_SOURCE
#include "known.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#define UNCOUNTED __attribute__((no_instrument_function))

static char original[80], path[256];
#ifdef PLAIN
#define _mcount original
#else
void _mcount(void);
#endif
static sem_t woken, done;
static long idlers, idle_calls;
static int apart;

KEEP void step(void) { BARRIER(); }
KEEP void burn(long units) { SPIN(units); }
KEEP void *steps(void *calls) {
  for (long i = 0; i < (long)calls; i++) step();
  return 0;
}

UNCOUNTED static void *idle(void *unused) {
  prctl(PR_SET_NAME, "idler");
  for (;; sem_post(&done)) {
    sem_wait(&woken);
    steps((void *)idle_calls);
  }
  return unused;
}

UNCOUNTED static void family(long calls, int depth) {
  for (int i = 0; i < 3; i++) {
    if (fork()) continue;
    if (depth > 1) family(calls, depth - 1);
    for (long call = 0; call < calls; call++) {
      step();
      if (call % 100 == 0) sched_yield();
    }
    _exit(0);
  }
  while (wait(0) > 0) continue;
}

UNCOUNTED static int unusual_child(const char *kind, long calls) {
  int status;
  if (fork()) return wait(&status) < 0 || status;
  if (!strcmp(kind, "confined-fork")) CONFINE();
  if (!strcmp(kind, "nobody-fork") && setuid(65534)) _exit(1);
  if (!strcmp(kind, "nested-fork") && (unshare(CLONE_NEWPID) || fork() || fork()))
    _exit(wait(&status) < 0 || status);
  steps((void *)calls);
  return (int)syscall(SYS_exit, 0);
}

UNCOUNTED static int plugin(const char *file, long calls) {
  void *library = apart ? dlmopen(LM_ID_NEWLM, file, RTLD_NOW) : dlopen(file, RTLD_NOW);
  if (!library) return 1;
  void (*entry)(void) = (void (*)(void))dlsym(library, "entry");
  while (calls--) entry();
  return dlclose(library);
}

UNCOUNTED static int confine(void) {
  if (!strcmp(path, "chroot")) return chroot(".");
  return strcmp(path, "network") ? prctl(PR_SET_DUMPABLE, 0) : unshare(CLONE_NEWNET);
}

UNCOUNTED static void *execute(void *unused) {
  execl(path, path, NULL);
  return unused;
}

UNCOUNTED static void scribble(unsigned seed) {
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps) return;
  for (char line[512]; fgets(line, sizeof line, maps);) {
    char *dash;
    unsigned *words = (unsigned *)strtoul(line, &dash, 16);
    unsigned *end = (unsigned *)strtoul(dash + 1, 0, 16);
    if (!strstr(line, "rw-s") || !strstr(line, "SYSV")) continue;
    for (int at = 0; at < 1 << 20 && words + at < end; at++)
      words[at] = rand_r(&seed) >> rand_r(&seed) % 32;
  }
  fclose(maps);
}

static void *first_mcount;

UNCOUNTED static void *linked_mcount(void) {
  void *address = 0;
#ifndef PLAIN
  __asm__ volatile("mov mcount@GOTPCREL(%%rip), %0" : "=r"(address));
#endif
  return address;
}

UNCOUNTED static void *serve(void *unused) {
  pthread_t threads[4];
  int failed = 0;
  for (char line[512], word[32];;) {
    puts(failed ? "changed" : "ok");
    fflush(stdout);
    if (!fgets(line, sizeof line, stdin)) exit(0);
    long number = atol(strrchr(line, ' ') ? strrchr(line, ' ') : line);
    sscanf(line, "%31s %255s", word, path);
    failed = 0;
    if (!strcmp(word, "call")) steps((void *)number);
    if (!strcmp(word, "spin")) burn(number);
    if (!strcmp(word, "fork")) family(number, 2);
    if (strstr(word, "-fork")) failed = unusual_child(word, number);
    if (!strcmp(word, "plugin")) failed = plugin(path, number);
    if (!strcmp(word, "flip"))
      while (number--) failed |= plugin("./red.so", 1) | plugin("./blue.so", 2);
    if (!strcmp(word, "apart")) apart = 1;
    if (!strcmp(word, "confine")) failed = confine();
    if (!strcmp(word, "run")) failed = system(line + 4);
    if (!strcmp(word, "exec")) execute(0);
    if (!strcmp(word, "lock")) failed = mlockall(MCL_CURRENT | MCL_FUTURE);
    if (!strcmp(word, "allow")) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(word, "scribble")) scribble(number);
    if (!strcmp(word, "linked")) failed = linked_mcount() != first_mcount;
    if (!strcmp(word, "untouched")) failed = memcmp(original, (void *)_mcount, sizeof original);
    if (!strcmp(word, "threads")) {
      for (int i = 0; i < 4; i++) pthread_create(threads + i, 0, steps, (void *)number);
      for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    }
    if (!strcmp(word, "idle"))
      for (; idlers < number; idlers++) pthread_create(threads, 0, idle, 0);
    if (!strcmp(word, "wake")) {
      idle_calls = number;
      for (int i = 0; i < idlers; i++) sem_post(&woken);
      for (int i = 0; i < idlers; i++) sem_wait(&done);
    }
    if (!strcmp(word, "vfork")) {
      if (!vfork()) _exit((long)steps((void *)number)); // NOLINT: calls in the child are the point
      wait(0);
    }
    if (!strcmp(word, "thread-exec")) {
      pthread_create(threads, 0, execute, 0);
      pthread_join(*threads, 0);
    }
    if (!strcmp(word, "leave")) {
      pthread_create(threads, 0, serve, 0);
      pthread_exit(unused);
    }
  }
}

UNCOUNTED static int read_original(struct dl_phdr_info *module, size_t size, void *unused) {
  for (int i = 0; i < module->dlpi_phnum; i++) {
    const Elf64_Phdr *segment = module->dlpi_phdr + i;
    size_t inside = (size_t)_mcount - module->dlpi_addr - segment->p_vaddr;
    if (segment->p_type != PT_LOAD || inside >= segment->p_filesz) continue;
    int file = open(*module->dlpi_name ? module->dlpi_name : "/proc/self/exe", O_RDONLY);
    return pread(file, original, sizeof original, segment->p_offset + inside) + close(file);
  }
  return 0;
}

UNCOUNTED int main(int argc, char **argv) {
  if (argc > 1 && fork()) _exit(0);
  /* glibc's timer would kill the next program. */
  setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
  first_mcount = linked_mcount();
  dl_iterate_phdr(read_original, 0);
  serve(0);
}
