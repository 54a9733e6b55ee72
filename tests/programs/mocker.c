/* Makes a function return 2. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
void replace(void *function) {
  mprotect((char *)function - (uintptr_t)function % 4096, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  /* mov $2, %eax; ret */
  memcpy(function, "\xb8\x02\x00\x00\x00\xc3", 6);
}
