/* Run:   empty_probe FILE OFFSET COMMAND...
 * Runs the command with an eBPF program that does nothing at that place in the file. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
enum { UPROBE_MULTI = 48 };
struct link {
  uint32_t program, target, type, flags;
  uint64_t path, offsets, counters, cookies;
  uint32_t count, probe_flags, pid, padding;
};
int main(int argc, char **argv) {
  struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
  static union bpf_attr load = {
      .prog_type = BPF_PROG_TYPE_KPROBE, .insn_cnt = 2, .expected_attach_type = UPROBE_MULTI};
  load.insns = (uintptr_t)code;
  load.license = (uintptr_t)"GPL";
  uint64_t offset = strtoul(argv[2], 0, 0);
  struct link link = {.program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load),
                      .type = UPROBE_MULTI,
                      .path = (uintptr_t)argv[1],
                      .offsets = (uintptr_t)&offset,
                      .count = 1,
                      .pid = getpid()};
  /* The copy stays open in the command. */
  if (dup(syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof link)) >= 0) execvp(argv[3], argv + 3);
  perror("empty_probe");
  return 1;
}
