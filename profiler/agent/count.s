# mcount and __fentry__: add one to the arc from the caller to the callee.
#
# In:       (%rsp)   the return address, in the callee
#           8(%rbp)  for mcount, the callee's own return address
#           8(%rsp)  for __fentry__, the same
# Clobbers: the flags, and nothing else. The stack need not be aligned.
#
# Each thread adds to a table of its own with one `inc`, which a signal cannot split.
# Whatever is not found here goes to `count` in start.rs. docs/architecture.md gives the reasons.

    .section .text.entry, "ax", @progbits

    .macro begin name
    .globl \name
    .type \name, @function
    .p2align 6
\name:
    .cfi_startproc
    .endm

    .macro finish name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro save_two
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    .endm

    .macro restore_two
    mov -16(%rsp), %rcx
    mov -8(%rsp), %rax
    ret
    .endm

    # The Rust code is built for plain SSE2, which leaves the upper halves of ymm and zmm alone.
    # The frame must be in %rbp.
    .macro call_keeping_vectors function
    sub $256, %rsp
    and $-16, %rsp
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps %xmm\n, 16*\n(%rsp)
    .endr
    call \function
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps 16*\n(%rsp), %xmm\n
    .endr
    .endm

    # A static program runs its ifunc resolvers while %fs is still 0.
    .macro need_tls
    cmpb $0, {tls_ready}(%rip)
    je 9f
    .endm

    # In: %rcx is the table, within `segment`, and %eax a hash. Leaves by `leave` if the arc is in that slot, or else goes
    # to 3. %rcx then points a word before the slot, which makes the instructions shorter.
    .macro probe caller, callee, leave, segment
    and \segment\(){mask}(%rcx), %eax
    lea (%rax,%rax,2), %eax
    lea {slots}-8(%rcx,%rax,8), %rcx
2:  mov \caller, %rax
    cmp %rax, \segment\()16(%rcx)
    jne 3f
    mov \callee, %rax
    cmp %rax, \segment\()8(%rcx)
    jne 3f
    incq \segment\()24(%rcx)
    \leave
    .endm

    # Tries the slot of `quick_hash` in table.rs. `early` and `late` are the low halves of its arguments.
    .macro try_home caller, callee, leave, early, late, segment=
    imul ${scatter}, \early, %eax
    bswap %eax
    xor \late, %eax
    probe \caller, \callee, \leave, \segment
    .endm

    # An arc whose home is free is in no other slot. A look at one would only make another page real.
    .macro leave_if_free segment=
    cmpq $0, \segment\()8(%rcx)
    je 9f
    .endm

    # Tries the slots from that of `thorough_hash` on, and goes on below if none has the arc.
    .macro search caller, callee, leave, segment=
    imul ${scatter}, \caller, %rax
    xor \callee, %rax
    imul ${mix}, %rax, %rax
    shr $32, %rax
    probe \caller, \callee, \leave, \segment
    # A table's last slot stays free, which ends this walk.
3:  cmpq $0, \segment\()8(%rcx)
    lea 24(%rcx), %rcx
    jne 2b
    .endm

    # Both, in the thread's table for the stubs, for a stub's caller and callee. %rcx must be 0.
    .macro search_at_gs caller=-{caller_below}(%rsp), callee=-{caller_below}-8(%rsp)
    try_home \caller, \callee, restore_two, \callee, \caller, %gs:
3:  leave_if_free %gs:
    xor %ecx, %ecx
    search \caller, \callee, restore_two, %gs:
    .endm

    # Out: %rcx is the thread's table. Goes to 9 if it has none. Clobbers: %rax.
    .macro own_table
    mov %fs:{tid}, %ecx
    and ${directory} - 1, %ecx
    lea {process}(%rip), %rax
    mov (%rax,%rcx,8), %rcx
    test %rcx, %rcx
    jz 9f
    mov %fs:{tid}, %eax
    shl ${tid_shift}, %rax
    add %fs:0, %rax
    add {detour}(%rip), %rax
    cmp %rax, {owner}(%rcx)
    jne 9f
    .endm

    .macro count caller, callee=(%rsp), check=
    count_by \caller, \callee, restore_two, \caller, \callee, \check
    .endm

    # Clobbers: %rax and %rcx. The main thread has no table before %fs is set, so its way needs no `check` of that.
    #
    # In mcount, that way's first comparison ends with the 64th byte. Where its branch shares a line with the `ret`, a
    # call takes Zen 3 a cycle longer.
    .macro count_by caller, callee, leave, early, late, check
    mov {process}+{main}(%rip), %rcx
    jrcxz 4f
    xor %eax, %eax
    mov %fs:(%rax), %rax
    cmp %rax, {main_tcb}(%rcx)
    jne 4f
    try_home \caller, \callee, \leave, \early, \late
3:  jmp 3f
4:  \check
    own_table
    try_home \caller, \callee, \leave, \early, \late
3:  leave_if_free
    own_table
    search \caller, \callee, \leave
9:  mov %rdx, -24(%rsp)
    mov %rsi, -32(%rsp)
    mov \callee, %rdx
    mov \caller, %rsi
    jmp arcprof_count_slowly
    .endm

    # A nested function pushes %r10 before the call and pops it after.
    .macro count_from_stack check=
    mov (%rsp), %rax
    cmpw $0x5a41, (%rax)
    je 5f
    count 8(%rsp), check=\check
5:  count 16(%rsp), check=\check
    .endm

    begin mcount
    save_two
    count 8(%rbp)
    finish mcount

    .globl _mcount
    .type _mcount, @function
    .set _mcount, mcount

    begin __fentry__
    save_two
    count_from_stack
    finish __fentry__

    begin arcprof_static_mcount
    save_two
    count 8(%rbp), check=need_tls
    finish arcprof_static_mcount

    begin arcprof_static_fentry
    save_two
    count_from_stack need_tls
    finish arcprof_static_fentry

# Jumped to by the near counter in stubs.s, for an arc that is not in the thread's table for the stubs.
    begin arcprof_near_miss
    cmpb $0, arcprof_near_is_closed(%rip)
    jne 5f
    cmpl $0, %gs:{room}
    je 5f
    btsq ${from_stub}, -{caller_below}-8(%rsp)
    jmp 9f
5:  count -{caller_below}(%rsp), -{caller_below}-8(%rsp), check=need_tls
    finish arcprof_near_miss

# Called by glibc's mcount or __fentry__ in a process that was running already.
# In:       %rdi is the caller, and %rsi the callee.
# Clobbers: the flags, %rax, %rcx, %rdx, %rsi and %rdi, which glibc has saved.
    begin arcprof_attached
    cmpw $0x5a41, (%rsi)
    je 6f
5:  count_by %rdi, %rsi, ret, %edi, %esi, need_tls
    # glibc took a nested function's %r10 for the caller. The true one follows it on the stack.
6:  mov $8, %eax
7:  cmp %rsi, (%rsp,%rax)
    jne 8f
    cmp %rdi, 8(%rsp,%rax)
    cmove 16(%rsp,%rax), %rdi
    je 5b
8:  add $8, %eax
    cmp $128, %eax
    jne 7b
    jmp 5b
    finish arcprof_attached

# The same for a program that drives glibc's profiler itself, which must then get the call too.
    begin arcprof_relay
    push %rsi
    .cfi_adjust_cfa_offset 8
    push %rdi
    .cfi_adjust_cfa_offset 8
    call arcprof_attached
    pop %rdi
    .cfi_adjust_cfa_offset -8
    pop %rsi
    .cfi_adjust_cfa_offset -8
    jmp *arcprof_originals+{original_inner_mcount}(%rip)
    finish arcprof_relay

# In: %rsi is the caller and %rdx the callee, and four registers are saved below %rsp.
    .type arcprof_count_slowly, @function
arcprof_count_slowly:
    .cfi_startproc
    cmpb $0, {paused}(%rip)
    jne 4f
    lea -32(%rsp), %rsp
    .cfi_def_cfa_offset 40
    push %rbp
    .cfi_def_cfa_offset 48
    .cfi_offset %rbp, -48
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    # All the registers stay on the program's stack, where a garbage collector looks for pointers. With the return
    # address, that makes 128 bytes.
    .irp register, %rdi,%r8,%r9,%r10,%r11,%r12,%r13,%r14,%r15,%rbx
    push \register
    .endr
    .cfi_offset %rbx, -128
    mov %rsi, %rdi
    mov %rdx, %rsi
    # %rbx is the number of the side stack that we go on to, or -1.
    mov $-1, %rbx
    cmpb $0, {side_stacks_are_open}(%rip)
    je 3f
    mov %gs:{page}, %eax
    and ${handling_threads} - 1, %eax
    shl $4, %eax
    lea {alternate_stacks}(%rip), %rcx
    mov %rsp, %rdx
    sub (%rcx,%rax), %rdx
    cmp 8(%rcx,%rax), %rdx
    jb 3f
    mov ${side_stack_count}, %ebx
2:  dec %rbx
    js 3f
    lock bts %rbx, {side_stacks_taken}(%rip)
    jc 2b
    lea 1(%rbx), %rax
    shl ${side_stack_log2}, %rax
    add {side_stacks}(%rip), %rax
    mov %rsp, -8(%rax)
    lea -16(%rax), %rsp
3:  call_keeping_vectors {count}
    lea -80(%rbp), %rsp
    test %rbx, %rbx
    js 2f
    lock btr %rbx, {side_stacks_taken}(%rip)
2:  pop %rbx
    .cfi_restore %rbx
    .irp register, %r15,%r14,%r13,%r12,%r11,%r10,%r9,%r8,%rdi
    pop \register
    .endr
    pop %rbp
    .cfi_def_cfa %rsp, 40
    .cfi_restore %rbp
    lea 32(%rsp), %rsp
    .cfi_def_cfa_offset 8
4:  mov -32(%rsp), %rsi
    mov -24(%rsp), %rdx
    restore_two
    .cfi_endproc
    .size arcprof_count_slowly, . - arcprof_count_slowly
