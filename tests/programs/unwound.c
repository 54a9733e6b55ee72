/* Takes a signal after each instruction of the actions in hooks.h. At each one that is not as some
 * file has it, a backtrace must reach main. Prints how many of those there were, and how many
 * failed. */
#define _GNU_SOURCE
#include "hooks.h"
#include <execinfo.h>
#include <stdlib.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100L
static struct text {
  char *start, *copy;
  size_t size;
} texts[16];
static char *tried[1 << 16];
static int text_count, ours, failures, is_attached;
static volatile int is_over;
static void *in_main;
static char *glibc_mcount;

UNCOUNTED static int copy_text(struct dl_phdr_info *object, size_t size, void *unused) {
  int file = open(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", O_RDONLY);
  for (int i = 0; file >= 0 && i < object->dlpi_phnum; i++) {
    const Elf64_Phdr *segment = object->dlpi_phdr + i;
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    struct text *text = texts + text_count++;
    text->start = (char *)object->dlpi_addr + segment->p_vaddr;
    text->copy = malloc(segment->p_filesz);
    text->size = pread(file, text->copy, segment->p_filesz, segment->p_offset) - 5;
  }
  return close(file) & 0;
}

UNCOUNTED static void on_step(int number, siginfo_t *details, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  char *next = (char *)registers[REG_RIP], **seen = tried + registers[REG_RIP] % (1 << 16);
  if (is_over) registers[REG_EFL] &= ~TRAP_FLAG;
  if (*seen == next) return;
  *seen = next;
  for (struct text *text = texts; text < texts + text_count; text++) {
    size_t at = next - text->start;
    if (at < text->size && next[0] == text->copy[at] && next[1] == text->copy[at + 1]) return;
  }
  void *frames[64];
  int reaches_main = 0;
  for (int i = backtrace(frames, 64); i--;) reaches_main |= frames[i] == in_main;
#if __GLIBC_MINOR__ < 20
  /* No unwinder gets past this glibc's own mcount, which calls the agent in a running process. */
  reaches_main |= next == glibc_mcount;
  for (int i = backtrace(frames, 64); is_attached && i--;)
    reaches_main |= (size_t)((char *)frames[i] - glibc_mcount) < 256;
#endif
  if (!reaches_main) dprintf(2, "no way to main from %p\n", next);
  ours++;
  failures += !reaches_main;
}

UNCOUNTED KEEP void step_through(void) {
  in_main = __builtin_return_address(0);
  __asm__ volatile("pushf\n orq %0, (%%rsp)\n popf" ::"i"(TRAP_FLAG) : "memory", "cc");
  for (int i = 0; ACTIONS[i]; i++) ACTIONS[i]();
  is_over = 1;
}

UNCOUNTED int main(int argc, char **argv) {
  struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
  sigaction(SIGTRAP, &action, 0);
  /* Before an attach can change the slot. */
  __asm__ volatile("mov _mcount@GOTPCREL(%%rip), %0" : "=r"(glibc_mcount));
  prepare(argc, argv);
  is_attached = argc > 1;
  /* The first backtrace loads the unwinder, which a signal handler may not do. */
  backtrace(&in_main, 1);
  dl_iterate_phdr(copy_text, 0);
  step_through();
  printf("%d %d\n", ours, failures);
  return 0;
}
