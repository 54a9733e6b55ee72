/* Run:   confined prctl|syscall|strict [lenient] [wait]
 * Adds a seccomp filter that kills for all but what it needs itself, by one of glibc's two ways,
 * and for all its threads. A lenient one kills only for ptrace. With wait, it first says "ok" and
 * waits for a line. Truth: work is called once before the filter, and then once each by the main
 * thread, by another and by a child. In strict mode there is only the main thread. It prints
 * "done". */
#define _GNU_SOURCE
#include "known.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
enum { SECCOMP_CALL = 317, SET_FILTER = 1, ALL_THREADS = 1 };
#define KILL BPF_STMT(BPF_RET | BPF_K, 0x80000000U)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define IF(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1)
#define NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)

static volatile int is_confined, has_worked;

KEEP void work(void) { CHAIN(50000000); }

static void *beside(void *unused) {
  while (!is_confined) BARRIER();
  work();
  has_worked = 1;
  for (;;) BARRIER();
  return 0;
}

static int has(char **words, const char *word) {
  return *words && (!strcmp(*words, word) || has(words + 1, word));
}

int main(int argc, char **argv) {
  struct sock_filter strict[] = {
      NUMBER, IF(write),           ALLOW, IF(exit_group),     ALLOW, IF(clone), ALLOW, IF(wait4),
      ALLOW,  IF(set_robust_list), ALLOW, IF(rt_sigprocmask), ALLOW, KILL};
  struct sock_filter lenient[] = {NUMBER, IF(ptrace), KILL, ALLOW};
  struct sock_fprog filter = {sizeof strict / sizeof *strict, strict};
  if (has(argv, "lenient")) filter = (struct sock_fprog){sizeof lenient / sizeof *lenient, lenient};
  /* glibc's own profiler would return from its signal. */
  signal(SIGPROF, SIG_IGN);
  int status = 0;
  if (has(argv, "wait") && (write(1, "ok\n", 3) < 0 || read(0, &status, 1) < 0)) return 2;
  if (has(argv, "strict")) {
    work();
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return 2;
    work();
    syscall(SYS_exit, write(1, "done\n", 5) < 0);
  }
  pthread_t thread;
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || pthread_create(&thread, 0, beside, 0)) return 2;
  work();
  if (has(argv, "prctl") ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                         : syscall(SECCOMP_CALL, SET_FILTER, ALL_THREADS, &filter))
    return 2;
  is_confined = 1;
  work();
  while (!has_worked) BARRIER();
  if (!fork()) work(), _exit(0);
  wait(&status);
  _exit(status || write(1, "done\n", 5) < 0);
}
