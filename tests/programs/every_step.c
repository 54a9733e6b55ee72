/* Run:   every_step STRIDE
 * Takes a signal after each instruction of `subject`, and leaves by siglongjmp after STRIDE more
 * each time. Each `incq` there adds to one tally, and `leaf` begins by adding to another. Prints
 * those two, the sum that the last and whole run has returned, and how many backtraces have not
 * reached main. */
#define _GNU_SOURCE
#include "known.h"
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100L
#define TALLY "incq tally(%rip)\n"
#define PUSH(register) "push " register "\n .cfi_adjust_cfa_offset 8\n"
#define POP(register) "pop " register "\n .cfi_adjust_cfa_offset -8\n"
#define FUNCTION(name, code)                                                                       \
  __asm__(".text\n .p2align 4\n .type " #name ", @function\n" #name ":\n .cfi_startproc\n" code    \
          "\n .cfi_endproc\n .size " #name ", . - " #name)

long tally, entered;
long subject(void);
// clang-format off
FUNCTION(leaf, "addq $1, entered(%rip)\n" TALLY "ret");
/* It keeps a value in the red zone, and flags across blocks. */
FUNCTION(compare,
  "mov %rdi, -8(%rsp)\n mov %rdi, -128(%rsp)\n cmp $1, %rdi\n je 1f\n jl 2f\n" TALLY "1:" TALLY
  "2: mov -8(%rsp), %rax\n add -128(%rsp), %rax\n mov %rdi, %rcx\n jrcxz 3f\n" TALLY
  "3: test %rdi, %rdi\n jz 4f\n lock\n 4: addq $0, -8(%rsp)\n cmp $2, %rdi\n je leaf\n"
  "test %rdi, %rdi\n jz 5f\n js 5f\n" TALLY "ret\n 5:" TALLY "ret");
FUNCTION(subject,
  PUSH("%rbx") PUSH("%rbp") PUSH("%r12") "xor %ebp, %ebp\n xor %r12d, %r12d\n lea leaf(%rip), %rbx\n"
  "1:" TALLY "call leaf\n call leaf\n" TALLY "call leaf\n call *%rbx\n call *%rbx\n"
  "mov %eax, %eax\n call *%rbx\n mov %rbp, %rdi\n call compare\n add %rax, %r12\n"
  "lea 5f(%rip), %rdx\n movslq (%rdx,%rbp,4), %rax\n add %rdx, %rax\n jmp *%rax\n"
  "2: add $1, %r12\n 3: add $2, %r12\n 4:" TALLY "add $1, %ebp\n cmp $3, %ebp\n jne 1b\n"
  "mov %r12, %rax\n" POP("%r12") POP("%rbp") POP("%rbx") "jmp leaf\n"
  ".pushsection .rodata\n 5: .long 2b - 5b, 3b - 5b, 4b - 5b\n .popsection");
// clang-format on

static sigjmp_buf back;
static int steps, last_step, failures;
static volatile int is_over;
static void *in_main;

static void on_step(int number, siginfo_t *details, void *context) {
  if (is_over) ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
  if (++steps != last_step) return;
  void *frames[32];
  int reaches_main = 0;
  for (int i = backtrace(frames, 32); i--;) reaches_main |= frames[i] == in_main;
  failures += !reaches_main;
  siglongjmp(back, 1);
}

KEEP long run(void) {
  in_main = __builtin_return_address(0);
  is_over = steps = 0;
  __asm__ volatile("pushf\n orq %0, (%%rsp)\n popf" ::"i"(TRAP_FLAG) : "memory", "cc");
  long sum = subject();
  is_over = 1;
  return sum;
}

int main(int argc, char **argv) {
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
  /* The first backtrace loads the unwinder, which a signal handler may not do. */
  backtrace(&in_main, 1);
  /* A first call takes arcprof many more instructions. */
  subject();
  sigsetjmp(back, 1);
  last_step += atoi(argv[1]);
  long sum = run();
  printf("%ld %ld %ld %d\n", tally, entered, sum, failures);
  return 0;
}
