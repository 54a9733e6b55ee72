# The way by which glibc's system calls pass through the agent.
#
# A jump takes the place of the instructions before each `syscall`, and leads to a thunk that runs them. The call may
# be in the middle of a function, so nothing here touches the red zone. Like the kernel, it changes only %rax, %rcx,
# %r11 and the flags.

    .section .text.entry, "ax", @progbits

    # val_expression %rip: breg %r11. libunwind does not follow a plain rule for a register here.
    .macro returns_to_r11
    .cfi_escape 0x16, 16, 2, 0x7b, 0
    .endm

# The recorder fills in each up to its code. abi.rs has the layout.
    .balign {thunk_bytes}
    hook arcprof_thunks
    .cfi_def_cfa_offset 0
    # val_expression %rip: breg %rip; const; and; deref
    .cfi_escape 0x16, 16, 6, 0x80, 0, 0x09, -{thunk_bytes}, 0x1a, 0x06
    .rept {thunks}
2:  .quad 0
    .org 2b + {way_back}
    syscall
    jmp *2b(%rip)
    .org 2b + {thunk_code}, 0xcc
    mov 2b(%rip), %r11
    lea 2b(%rip), %rcx
    .byte 0xe9
    .long arcprof_before_system_call - . - 4
    # The child of a birth may have another stack, so only this copy of the call can say where to go on.
    .org 2b + {way_of_birth}
    syscall
    mov 2b(%rip), %r11
    .byte 0xe9
    .long arcprof_after_birth - . - 4
    .org 2b + {thunk_bytes}, 0xcc
    .endr
    end arcprof_thunks

# In: %rax and the arguments are ready for the call, %r11 is the address after it, and %rcx the thunk.
    hook arcprof_before_system_call
    .cfi_def_cfa_offset 0
    returns_to_r11
    cmp ${watched_numbers}, %eax
    jae 2f
    bt %eax, {watched}(%rip)
    jc 3f
2:  add ${way_back}, %rcx
    jmp *%rcx
3:  lea -128(%rsp), %rsp
    .cfi_adjust_cfa_offset 128
    save %r11
    .cfi_rel_offset %rip, 0
    save %rcx
    .irp register, %r9,%r8,%r10,%rdx,%rsi,%rdi,%rbp
    save \register
    .cfi_rel_offset \register, 0
    .endr
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rax, %rdi
    lea 8(%rbp), %rsi
    # execve needs much stack, and is made by a function of its own, in which no vector register is live.
    cmp ${execve}, %eax
    jne 4f
    and $-16, %rsp
    call {intercept}
    jmp 5f
4:  call_keeping_vectors {intercept}
    # %rdx is the offset in the thunk at which to go on, or 0 if %rax is the result.
5:  mov 56(%rbp), %rcx
    add %rdx, %rcx
    test %rdx, %rdx
    cmovz 64(%rbp), %rcx
    mov %rbp, %rsp
    .cfi_def_cfa_register %rsp
    .irp register, %rbp,%rdi,%rsi,%rdx,%r10,%r8,%r9
    load \register
    .cfi_restore \register
    .endr
    load %r11
    load %r11
    returns_to_r11
    lea 128(%rsp), %rsp
    .cfi_adjust_cfa_offset -128
    jmp *%rcx
    end arcprof_before_system_call

# In: %rax is the result, and %r11 the address after the call.
    hook arcprof_after_birth
    .cfi_def_cfa_offset 0
    returns_to_r11
    mov ${clone3}, %ecx
    test %rax, %rax
    jz arcprof_on_zero
    jmp *%r11
    end arcprof_after_birth
