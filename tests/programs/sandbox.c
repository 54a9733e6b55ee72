/* Run:   sandbox perf|timers|peeks|links|socket|rwx|trace|code COMMAND...
 * Runs the command under a seccomp filter that refuses perf_event_open, timer_create or
 * process_vm_readv, or kills for socket or for making code writable. With links, root has neither
 * BPF links nor tracefs. Or runs it as a traced child, or where the kernel itself lets no memory be
 * both written and executed. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#ifndef SECCOMP_RET_KILL_PROCESS /* in the headers that come with glibc 2.17 */
#define SECCOMP_RET_KILL_PROCESS 0x80000000U
#endif
static int run_filtered(struct sock_filter *code, size_t bytes, char **command) {
  struct sock_fprog filter = {bytes / sizeof *code, code};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    return 99;
  execvp(*command, command);
  return 98;
}
static int trace(char **command) {
  int status, child = fork();
  if (!child) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    return execvp(*command, command);
  }
  while (wait(&status) > 0 && WIFSTOPPED(status))
    ptrace(PTRACE_CONT, child, 0, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
  return WEXITSTATUS(status);
}
static int without_links(char **command) {
  enum { BPF_CALL = 321, FSOPEN_CALL = 430, LINK_CREATE = 28 };
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FSOPEN_CALL, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, BPF_CALL, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LINK_CREATE, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  if (unshare(CLONE_NEWNS) || mount(0, "/", 0, MS_REC | MS_PRIVATE, 0)) return 99;
  umount2("/sys/kernel/tracing", MNT_DETACH);
  return run_filtered(code, sizeof code, command);
}
static int without_writable_code(char **command) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROT_READ | PROT_WRITE | PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  return run_filtered(code, sizeof code, command);
}
int main(int argc, char **argv) {
  if (!strcmp(argv[1], "rwx")) return without_writable_code(argv + 2);
  if (!strcmp(argv[1], "links")) return without_links(argv + 2);
  if (!strcmp(argv[1], "trace")) return trace(argv + 2);
  enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
  if (!strcmp(argv[1], "code"))
    return prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) ? 99 : execvp(argv[2], argv + 2);
  int kills = !strcmp(argv[1], "socket");
  int call = kills                        ? SYS_socket
             : !strcmp(argv[1], "timers") ? SYS_timer_create
             : !strcmp(argv[1], "peeks")  ? SYS_process_vm_readv
                                          : SYS_perf_event_open;
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  return run_filtered(code, sizeof code, argv + 2);
}
