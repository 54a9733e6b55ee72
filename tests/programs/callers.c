/* Truth: heavy causes 90% of the time and light 10%, through leaf.
 * With -DASM, leaf is assembly with no unwind rule. With -DPUSHES too, it saves and reuses %rbp.
 * With -DPLT, it spends its time in calls through the PLT. */
#include "known.h"
#include <stdlib.h>
volatile long sink;
#if defined ASM
#ifdef PUSHES
#define ENTER "push %rbx\n push %rbp\n sub $24,%rsp\n mov %rdi,%rbp\n"
#define LEAVE "add $24,%rsp\n pop %rbp\n pop %rbx\n"
#else
#define ENTER
#define LEAVE
#endif
void leaf(long turns);
__asm__(".text\n.globl leaf\n.type leaf,@function\nleaf:" ENTER
        "1: imul %rdi,%rax\n dec %rdi\n jnz 1b\n" LEAVE "ret\n.size leaf,.-leaf\n");
#elif defined PLT
KEEP void leaf(long turns) {
  for (long i = 0; i < turns / 3; i++) sink += labs(i);
}
#else
KEEP void leaf(long turns) { CHAIN(turns); }
#endif
KEEP void heavy(void) {
  leaf(900000);
  BARRIER();
}
KEEP void light(void) {
  leaf(100000);
  BARRIER();
}
int main(void) {
  while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 0.4) {
    heavy();
    light();
  }
}
