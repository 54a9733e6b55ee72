/* Calls that keep to no ABI. With -DLIBRARY: one that passes an argument in %r11, through the PLT.
 * Otherwise: one across which the flags stay live, as clang's outliner makes them, and one that
 * returns its result in them.
 * Truth: it prints 500 500 7000, and calls across, in_flags and by_r11 1000 times each. */
#define FUNCTION(name, code)                                                                       \
  __asm__(".text; .p2align 4; .globl " #name "; .type " #name ", @function; " #name                \
          ": .cfi_startproc; " code "; .cfi_endproc; .size " #name ", . - " #name)

#ifdef LIBRARY
FUNCTION(takes_r11, "mov %r11, %rax; add $0, %rax; ret");
FUNCTION(by_r11, "mov $7, %r11d; call takes_r11@plt; ret");
#else
#include <stdio.h>
FUNCTION(outlined, "mov $0, %eax; mov $1, %ecx; ret");
FUNCTION(forwards, "mov $2, %edx; {disp32} jmp outlined");
FUNCTION(across, "test $1, %edi; call forwards; jmp 1f; ud2; 1: sete %al; ret");
FUNCTION(is_even, "mov $0, %eax; test $1, %edi; mov $0, %ecx; ret");
FUNCTION(in_flags, "mov $0, %edx; call is_even; sete %al; ret");
int across(int), in_flags(int), by_r11(void);

int main(void) {
  int sums[3] = {0};
  for (int i = 0; i < 1000; i++) sums[0] += across(i), sums[1] += in_flags(i), sums[2] += by_r11();
  printf("%d %d %d\n", sums[0], sums[1], sums[2]);
}
#endif
