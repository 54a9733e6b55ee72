/* Replaces one of its own functions, as some test frameworks do, and prints what that then returns.
 * Truth: answer is called once, and returns 1 before and 2 after. */
#include "known.h"
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
KEEP int answer(void) { return 1; }
int main(void) {
  int before = answer();
  mprotect((void *)((uintptr_t)answer & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  /* mov $2, %eax; ret */
  memcpy(answer, "\xb8\x02\x00\x00\x00\xc3", 6);
  printf("%d %d\n", before, answer());
  return 0;
}
