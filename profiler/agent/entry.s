# Where a new program waits for its stubs, after its loader has finished and before any constructor runs.
#
# The recorder copies this to unused bytes after some code, and has the loader's `_dl_start` return here.
# It goes on by itself after its last round, so a recorder that has been killed only delays it.
#
# In:       %rax is the program's entry point. The loader keeps nothing in any other register.

    .section .text.entry, "ax", @progbits

    .p2align 3
    .globl arcprof_entry_wait
    .type arcprof_entry_wait, @function
arcprof_entry_wait:
# 0 to wait, 1 to go on, or else a function to call in each round.
.Lentry_order:
    .quad 0
arcprof_entry_wait_return:
    .quad 0
arcprof_entry_wait_code:
    # This takes the place of the return address, which tells the recorder that we are here.
    push %rax
    push ${entry_rounds}
    push ${entry_round_ns}
    push $0
1:  mov .Lentry_order(%rip), %rcx
    cmp $1, %rcx
    je 3f
    jb 2f
    xor %eax, %eax
    call *%rcx
    # nanosleep(%rsp, 0)
2:  mov $35, %eax
    mov %rsp, %rdi
    xor %esi, %esi
    syscall
    decq 16(%rsp)
    jnz 1b
3:  add $24, %rsp
    pop %rax
    jmp *arcprof_entry_wait_return(%rip)
    .size arcprof_entry_wait, . - arcprof_entry_wait
