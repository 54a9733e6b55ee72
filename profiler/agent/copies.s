# What the copies of functions call, and the ways into and out of a handler for a signal that meets one.

    .section .text.entry, "ax", @progbits

# Counts a call whose caller is not in its place among the callee's callers. If that place is free, the caller gets
# it, and this returns past the increment that follows the call.
#
# In:       %rax is the callee, and %rcx the offset from %gs of its first place. Their old values are below the
#           stack pointer, and the callee's return address is above ours.
# Clobbers: the flags, and nothing else.
    begin arcprof_new_caller
    mov %rax, -{caller_below}-8(%rsp)
    mov 8(%rsp), %rax
    mov %rax, -{caller_below}(%rsp)
    and ${caller_mask}, %eax
    lea (%rcx,%rax,8), %rcx
    xor %eax, %eax
    cmp %rax, %gs:8(%rcx)
    jne 5f
    mov %rdx, -24(%rsp)
    mov 8(%rsp), %rdx
    # One instruction, which a signal can't split.
    cmpxchg %rdx, %gs:(%rcx)
    mov -24(%rsp), %rdx
    jne 5f
    incq %gs:8(%rcx)
    addq ${increment_bytes}, (%rsp)
    restore_two
5:  movzbl arcprof_near_is_closed(%rip), %ecx
    test %ecx, %ecx
    jnz 9f
    search_at_gs
9:  jmp arcprof_near_miss
    finish arcprof_new_caller

# In:       %rax is the function, and %ecx the `RegionEvent`. Their old values are below the stack pointer.
# Clobbers: the flags, and nothing else.
    begin arcprof_region
    mov %rdx, -24(%rsp)
    mov %rsi, -32(%rsp)
    lea 8(%rsp), %rsi
    shl ${tag_shift}, %rcx
    lea (%rax,%rcx), %rdx
    jmp arcprof_count_slowly
    finish arcprof_region

# Begins as the program's handler would, and goes on to that.
    hook arcprof_enter_handler
    .irp register, %rdi,%rsi,%rdx
    save \register
    .endr
    lea 24(%rsp), %rdi
    call {interrupt}
    mov %rax, %r11
    .irp register, %rdx,%rsi,%rdi
    load \register
    .endr
    xor %eax, %eax
    test %r11, %r11
    jz 2f
    jmp *%r11
2:  ret
    end arcprof_enter_handler

    # The rule for a register that is so many words into the frame's saved ones: expression: breg %rsp.
    .macro saved_in_frame number, word
    .set .Loffset, {signal_registers} - 8 + 8 * \word
    .cfi_escape 0x10, \number, 3, 0x77, (.Loffset & 0x7f) | 0x80, .Loffset >> 7
    .endm

# That handler returns here. To an unwinder this is the frame of the signal, so a backtrace has no frame more.
    .cfi_startproc simple
    .cfi_signal_frame
    # def_cfa_expression: breg %rsp; deref
    .set .Loffset, {signal_registers} - 8 + 8 * 15
    .cfi_escape 0x0f, 4, 0x77, (.Loffset & 0x7f) | 0x80, .Loffset >> 7, 0x06
    .irp word, 0,1,2,3,4,5,6,7
    saved_in_frame (8+\word), \word
    .endr
    saved_in_frame 5, 8
    saved_in_frame 4, 9
    saved_in_frame 6, 10
    saved_in_frame 3, 11
    saved_in_frame 1, 12
    saved_in_frame 0, 13
    saved_in_frame 2, 14
    saved_in_frame 7, 15
    saved_in_frame 16, 16
    # An unwinder looks up the byte before a return address.
    nop
    .globl arcprof_resume
    .hidden arcprof_resume
arcprof_resume:
    lea -8(%rsp), %rdi
    call {resume}
    jmp *%rax
    .cfi_endproc
