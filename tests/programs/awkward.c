/* Openings that are hard to patch. It prints a sum of their results.
 * Truth: each is called 200 times, and landing gets as many jumps from near_tail besides. */
#include <stdio.h>
#define FUNCTION(name, code)                                                                       \
  __asm__(".text\n.type " #name ", @function\n" #name ": .cfi_startproc\n" code                    \
          "\n.cfi_endproc\n.size " #name ", . - " #name);                                          \
  int name(int) __attribute__((visibility("hidden")))
FUNCTION(one_byte, "ret");
FUNCTION(only_called, "ret");
FUNCTION(loops_to_start, "dec %edi; jg loops_to_start; mov $3, %eax; ret");
FUNCTION(loops_into_start, "xor %eax, %eax; 1: inc %eax; dec %edi; jg 1b; ret");
FUNCTION(calls_at_once, "push %rbx; .cfi_def_cfa_offset 16; call landing; pop %rbx;"
                        ".cfi_def_cfa_offset 8; ret");
FUNCTION(near_tail, "add $1000, %edi; {disp32} jmp landing");
FUNCTION(landing, "lea 5(%rdi), %eax; add $1, %eax; ret");
FUNCTION(entered_late, "inc %edi; .Llate: lea 9(%rdi), %eax; ret");
FUNCTION(enters_late, "add $1000, %edi; jmp .Llate");
FUNCTION(takes_carry, "mov $7, %eax; adc $0, %eax; ret");
FUNCTION(sets_carry, "mov $1, %eax; stc; {disp32} jmp takes_carry");
/* Its table looks like a call of the function after it. */
FUNCTION(holds_data, "mov 1f(%rip), %eax; xor 1f+1(%rip), %eax; ret; 1: .byte 0xe8, 0, 0, 0, 0");
FUNCTION(after_data, "lea 7(%rdi), %eax; add $2, %eax; ret");

#define BOTH_WAYS(name)                                                                            \
  ({                                                                                               \
    int (*volatile pointer)(int) = name;                                                           \
    name(5) + pointer(5);                                                                          \
  })

int main(void) {
  long sum = 0;
  int (*volatile unused)(int) = takes_carry;
  for (int i = 0; unused && i < 100; i++) {
    BOTH_WAYS(one_byte);
    only_called(0);
    only_called(0);
    sum += BOTH_WAYS(loops_to_start) + BOTH_WAYS(loops_into_start) + BOTH_WAYS(calls_at_once);
    sum += BOTH_WAYS(near_tail) + BOTH_WAYS(entered_late) + BOTH_WAYS(enters_late);
    sum += BOTH_WAYS(sets_carry) + BOTH_WAYS(holds_data) + BOTH_WAYS(after_data);
  }
  printf("%ld\n", sum);
  return 0;
}
