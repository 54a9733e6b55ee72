/* Copies four functions, each found in another way, and runs the copies as a template JIT would.
 * Truth: it prints 10 20 30 40, and calls run 4 times. */
#include "known.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define TEMPLATE(name, result)                                                                     \
  __asm__(".text; .p2align 4; .type " #name ", @function; " #name ": .cfi_startproc; "             \
          "mov $" #result ", %eax; ret; .cfi_endproc; .size " #name ", 6; " #name "_end: int3")
#define HIDDEN __attribute__((visibility("hidden")))
TEMPLATE(measured, 10);
TEMPLATE(listed, 20);
TEMPLATE(passed, 30);
TEMPLATE(copied, 40);
extern HIDDEN char measured[], measured_end[], listed[], listed_end[], passed[], copied[];
char *volatile list[] = {listed, listed_end};
volatile size_t enough = 16;
char *room;

KEEP int run(void) { return ((int (*)(void))room)(); }
KEEP void emit(const char *code, size_t length) { memcpy(room += 64, code, length); }

int main(void) {
  room = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  emit(measured, measured_end - measured);
  printf("%d ", run());
  emit(list[0], list[1] - list[0]);
  printf("%d ", run());
  emit(passed, 6);
  printf("%d ", run());
  memcpy(room += 64, copied, enough);
  printf("%d\n", run());
}
