# The start and the end of a timed call. Stubs call these.
#
# In:       %rax is the address of the timed call's return address. Below the stack pointer are the old %rax,
#           the offset of the function's `Timer` from %gs, and the return address itself.
# Clobbers: the flags, and nothing else. The stack need not be aligned.

    .section .text.entry, "ax", @progbits

    # Out: %rcx is the call's entry, and %rsi its tag. The entry's second word is the tag xor its first, so
    # an entry that two threads have written is neither's.
    .macro find_open_call
    mov %rcx, -32(%rsp)
    mov %rdx, -40(%rsp)
    mov %rsi, -48(%rsp)
    # The frames of one stack get different entries, from a start that differs by stack and by function.
    mov %rax, %rcx
    shr $23, %rcx
    add -{timer_below}(%rsp), %rcx
    imul ${mix}, %ecx, %ecx
    shr $12, %ecx
    mov %rax, %rsi
    shr $3, %rsi
    add %rsi, %rcx
    and {open_mask}(%rip), %rcx
    shl $4, %rcx
    add {open_calls}(%rip), %rcx
    mov -{return_below}(%rsp), %rsi
    add -{timer_below}(%rsp), %rsi
    rol $32, %rsi
    xor %rax, %rsi
    .endm

    # Out: %rax. Clobbers: %rdx.
    .macro read_ticks
    rdtsc
    shl $32, %rdx
    or %rdx, %rax
    .endm

    .macro restore_four
    mov -48(%rsp), %rsi
    mov -40(%rsp), %rdx
    mov -32(%rsp), %rcx
    mov -8(%rsp), %rax
    ret
    .endm

    .p2align 6
arcprof_start_timer:
    .cfi_startproc
    find_open_call
    read_ticks
    mov %rax, (%rcx)
    xor %rsi, %rax
    mov %rax, 8(%rcx)
    restore_four
    finish arcprof_start_timer

    # Out: %eax tells the thread from most others.
    .macro page_at_gs
    mov %gs:{page}, %eax
    .endm

    # Out: %rax is the address of the thread's last escape. Clobbers: %rdx.
    .macro find_escape escaper
    \escaper
    and ${escapers} - 1, %eax
    lea {escapes}(%rip), %rdx
    lea (%rdx,%rax,8), %rax
    .endm

    # For the start of an exception or a `longjmp`. It takes no arguments.
    .macro escape name, escaper
    .p2align 4
\name:
    .cfi_startproc
    mov %rax, -8(%rsp)
    mov %rcx, -32(%rsp)
    mov %rdx, -40(%rsp)
    mov %rsi, -48(%rsp)
    read_ticks
    mov %rax, %rcx
    find_escape \escaper
    mov %rcx, (%rax)
    restore_four
    finish \name
    .endm

    # The first entry is for code that other functions' calls end in too, and the second for the timed
    # function's own. Neither does anything unless that call is under way.
    # Without a `segment`, `before` finds the thread's table, and `locate` adds its address to %rdx.
    .macro stop_timers name, escaper, before=, locate=, segment=
    .p2align 6
\name\()_elsewhere:
    .cfi_startproc
    \before
    find_open_call
    find_escape \escaper
    mov (%rcx), %rdx
    cmp (%rax), %rdx
    jae 8f
    restore_four
    finish \name\()_elsewhere

    .p2align 6
\name:
    .cfi_startproc
    \before
    find_open_call
    mov (%rcx), %rdx
8:  xor %rdx, %rsi
    cmp %rsi, 8(%rcx)
    jne 9f
    movq $0, 8(%rcx)
    cmpb $0, {paused}(%rip)
    jne 9f
    mov %rdx, %rsi
    read_ticks
    mov %rax, -56(%rsp)
    sub %rsi, %rax
    js 9f
    mov %rax, %rsi

    # The bucket is the length's top bits, and how far those were shifted.
    mov %rax, %rcx
    or $1 << {bucket_bits}, %rcx
    bsr %rcx, %rcx
    sub ${bucket_bits}, %ecx
    shr %cl, %rax
    shl ${bucket_bits}, %ecx
    add %ecx, %eax
    mov ${bucket_count} - 1, %ecx
    cmp %ecx, %eax
    cmova %ecx, %eax
    mov -{timer_below}(%rsp), %rdx
    \locate
    incq \segment\(){timer_buckets}(%rdx,%rax,8)
    cmp \segment\(){timer_floor}(%rdx), %rsi
    ja 1f
9:  restore_four

    # It takes the place of the shortest of the slowest. %rcx walks over those.
1:  mov \segment\(){timer_floor}(%rdx), %rax
    mov $2 * ({slowest} - 1), %ecx
2:  cmp \segment\(){timer_slowest} + 8(%rdx,%rcx,8), %rax
    je 3f
    sub $2, %ecx
    jns 2b
    # A signal's handler has come in between.
    jmp 4f
3:  mov -56(%rsp), %rax
    mov %rax, \segment\(){timer_slowest}(%rdx,%rcx,8)
    mov %rsi, \segment\(){timer_slowest} + 8(%rdx,%rcx,8)
4:  mov $2 * ({slowest} - 1), %ecx
5:  cmp \segment\(){timer_slowest} + 8(%rdx,%rcx,8), %rsi
    cmova \segment\(){timer_slowest} + 8(%rdx,%rcx,8), %rsi
    sub $2, %ecx
    jns 5b
    mov %rsi, \segment\(){timer_floor}(%rdx)
    jmp 9b
    finish \name
    .endm

    escape arcprof_escape, page_at_gs
    stop_timers arcprof_stop_timer, page_at_gs, segment=%gs:
