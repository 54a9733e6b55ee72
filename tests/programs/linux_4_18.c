/* Run:   linux_4_18 COMMAND...
 * Runs the command as if on Linux 4.18, by refusing the system calls and the flags that came later.
 * It writes the name of each refusal to the file `refused`. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* The last of each kind that Linux 4.18 has. */
enum {
  LAST_CALL = SYS_rseq,
  LAST_ADVICE = MADV_KEEPONFORK,
  LAST_PRCTL = PR_SET_SPECULATION_CTRL,
  LAST_MEMFD_FLAG = MFD_HUGETLB,
  LAST_BPF_COMMAND = BPF_TASK_FD_QUERY,
  LAST_MAP_TYPE = BPF_MAP_TYPE_SOCKHASH,
  LAST_PERF_FLAG_BIT = 28, /* namespaces */
  PERF_ATTRIBUTE_BYTES = PERF_ATTR_SIZE_VER5,
};

static int fetch(const struct seccomp_notif *call, int argument, void *into, size_t length) {
  struct iovec ours = {into, length}, theirs = {(void *)call->data.args[argument], length};
  return process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)length;
}

static int is_new_event(const struct seccomp_notif *call) {
  union {
    struct perf_event_attr fields;
    __u64 words[PERF_ATTRIBUTE_BYTES / 8 + 2];
  } event = {0};
  const __u64 *flags = &event.fields.read_format + 1,
              *rest = event.words + PERF_ATTRIBUTE_BYTES / 8;
  return !fetch(call, 0, &event, sizeof event.words) || *flags >> LAST_PERF_FLAG_BIT > 1 ||
         rest[0] || rest[1] || event.fields.sample_type > 2 * PERF_SAMPLE_PHYS_ADDR - 1 ||
         event.fields.read_format > 2 * PERF_FORMAT_GROUP - 1 ||
         (event.fields.inherit && event.fields.sample_type & PERF_SAMPLE_READ);
}

/* The name of what is too new about the call, if anything is. */
static const char *objection(const struct seccomp_notif *call) {
  const __u64 *words = call->data.args;
  __u32 map_type = 0;
  switch (call->data.nr) {
  case SYS_perf_event_open:
    return is_new_event(call) ? "perf_event_open" : 0;
  case SYS_bpf:
    if (words[0] == BPF_MAP_CREATE) fetch(call, 1, &map_type, sizeof map_type);
    return words[0] > LAST_BPF_COMMAND || map_type > LAST_MAP_TYPE ? "bpf" : 0;
  case SYS_madvise:
    return words[2] > LAST_ADVICE ? "madvise" : 0;
  case SYS_prctl:
    return (int)words[0] > LAST_PRCTL && (int)words[0] != PR_SET_PTRACER ? "prctl" : 0;
  case SYS_memfd_create:
    return words[1] >= 2 * LAST_MEMFD_FLAG ? "memfd_create" : 0;
  case SYS_waitid:
    return words[0] > P_PGID ? "waitid" : 0;
  default:
    return 0;
  }
}

#define ASK_ABOUT(number)                                                                          \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),                                               \
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)

int main(int argc, char **argv) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_CALL, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      ASK_ABOUT(SYS_perf_event_open),
      ASK_ABOUT(SYS_bpf),
      ASK_ABOUT(SYS_madvise),
      ASK_ABOUT(SYS_prctl),
      ASK_ABOUT(SYS_memfd_create),
      ASK_ABOUT(SYS_waitid),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof code / sizeof *code, code};
  int log = open("refused", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  int calls =
      (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
  if (argc < 2 || log < 0 || calls < 0) return 99;
  /* The command keeps our pid. The judge is no child of it, and ends with it. */
  pid_t command = getpid();
  if (fork()) {
    wait(0);
    execvp(argv[1], argv + 1);
    return 98;
  }
  if (fork()) _exit(0);
  close(0), close(1), close(2);
  while (!kill(command, 0)) {
    struct seccomp_notif call = {0};
    if (poll(&(struct pollfd){calls, POLLIN}, 1, 100) < 1 ||
        ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call))
      continue;
    const char *refusal = objection(&call);
    struct seccomp_notif_resp answer = {call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (refusal && dprintf(log, "%s\n", refusal))
      answer = (struct seccomp_notif_resp){call.id, .error = -EINVAL};
    ioctl(calls, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
  _exit(0);
}
