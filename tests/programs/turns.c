/* Run:   turns TURNS THREADS [fork|kill|crash|overflow]
 * Truth: walk(N) runs 2 + 5 N + N / 4 instructions, for N a multiple of 4. main calls it with 400
 * turns, and each thread with TURNS, from `measured`. With fork, so does a child. With the others,
 * the program is then killed, faults at the third instruction of `crash`, or overflows its stack.
 */
#include "known.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void walk(long turns), crash(void), overflow(void);
#define FUNCTION(name, code)                                                                       \
  __asm__(".text\n .p2align 4\n .type " #name ", @function\n" #name ":\n .cfi_startproc\n" code    \
          "\n .cfi_endproc\n .size " #name ", . - " #name)
FUNCTION(walk, "xor %eax, %eax\n 1: test $3, %dil\n jnz 2f\n add $1, %rax\n"
               "2: add %rdi, %rax\n dec %rdi\n jnz 1b\n ret");
FUNCTION(crash, "xor %eax, %eax\n mov $4, %edi\n mov (%rax), %eax\n jmp walk");
FUNCTION(overflow, "sub $4088, %rsp\n call overflow\n ud2");

KEEP void *measured(void *turns) {
  walk((long)turns);
  BARRIER();
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[64];
  const char *ending = argc > 3 ? argv[3] : "";
  void *turns = (void *)atol(argv[1]);
  int count = atoi(argv[2]);
  walk(400);
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, measured, turns);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  if (!strcmp(ending, "fork") && !fork()) _exit(measured(turns) != NULL);
  if (!strcmp(ending, "kill")) raise(SIGKILL);
  if (!strcmp(ending, "crash")) crash();
  if (!strcmp(ending, "overflow")) overflow();
  wait(NULL);
  return 0;
}
