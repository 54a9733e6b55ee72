# mcount and __fentry__: add one to the arc from the caller to the callee.
#
# In:       (%rsp)   the return address, in the callee
#           8(%rbp)  for mcount, the callee's own return address
#           8(%rsp)  for __fentry__, the same
# Clobbers: the flags, and nothing else. The stack need not be aligned.
#
# Each thread adds to a table of its own with one `inc`, which a signal cannot split.
# Whatever is not found here goes to `count` in rows.rs.

    .section .text.entry, "ax", @progbits

    .macro begin name
    .globl \name
    .type \name, @function
    .p2align 6
\name:
    .cfi_startproc
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov %rdx, -24(%rsp)
    mov %rsi, -32(%rsp)
    .endm

    .macro restore
    mov -32(%rsp), %rsi
    mov -24(%rsp), %rdx
    mov -16(%rsp), %rcx
    mov -8(%rsp), %rax
    ret
    .endm

    .macro caller_from_frame
    mov 8(%rbp), %rsi
    .endm

    # A nested function pushes %r10 before the call and pops it after.
    .macro caller_from_stack
    mov (%rsp), %rdx
    mov 8(%rsp), %rsi
    cmpw $0x5a41, (%rdx)
    cmove 16(%rsp), %rsi
    .endm

    # A static program runs its ifunc resolvers while %fs is still 0.
    .macro need_tls
    cmpb $0, {tls_ready}(%rip)
    je arcprof_count_slowly
    .endm

    # In: %rsi is the caller, and `callee` holds the callee.
    .macro finish name, callee=(%rsp), slowly=arcprof_count_slowly, leave=restore
    mov %fs:{tid}, %ecx
    mov {gate}(%rip), %edx
    mov %cx, %dx
    lea {directory}(%rip), %rax
    mov (%rax,%rdx,8), %rax
    test %rax, %rax
    jz \slowly
    shl ${tid_shift}, %rcx
    add %fs:0, %rcx
    cmp %rcx, {owner}(%rax)
    jne \slowly
    mov \callee, %rdx
    imul ${scatter}, %esi, %ecx
    xor %edx, %ecx
    imul ${mix}, %ecx, %ecx
    imul {buckets}(%rax), %rcx
    shr $32, %rcx
    lea (%rcx,%rcx,2), %rcx
    lea {slots}(%rax,%rcx,8), %rax
2:  cmp %rsi, 8(%rax)
    jne 3f
    cmp %rdx, (%rax)
    jne 3f
    incq 16(%rax)
    \leave
    # A table's last slot stays free, which ends this walk.
3:  cmpq $0, (%rax)
    lea 24(%rax), %rax
    jne 2b
    jmp \slowly
    .cfi_endproc
    .size \name, . - \name
    .endm

    begin mcount
    caller_from_frame
    finish mcount

    .globl _mcount
    .type _mcount, @function
    .set _mcount, mcount

    begin __fentry__
    caller_from_stack
    finish __fentry__

    begin arcprof_static_mcount
    caller_from_frame
    need_tls
    finish arcprof_static_mcount

    begin arcprof_static_fentry
    caller_from_stack
    need_tls
    finish arcprof_static_fentry

# Called by glibc's mcount or __fentry__ in a process that was running already.
# In:       %rdi is the caller, and %rsi the callee.
# Clobbers: the flags, %rax, %rcx, %rdx, %rsi and %rdi, which glibc has saved.
    .globl arcprof_attached
    .type arcprof_attached, @function
    .p2align 6
arcprof_attached:
    .cfi_startproc
    xchg %rdi, %rsi
    cmpw $0x5a41, (%rdi)
    je arcprof_attached_nested
.Lcaller_known:
    cmpb $0, {tls_ready}(%rip)
    je arcprof_attached_slowly
    finish arcprof_attached, %rdi, arcprof_attached_slowly, ret

# glibc took a nested function's %r10 for the caller. The true one follows it on the stack.
    .type arcprof_attached_nested, @function
arcprof_attached_nested:
    .cfi_startproc
    mov $8, %eax
2:  cmp %rdi, (%rsp,%rax)
    jne 3f
    cmp %rsi, 8(%rsp,%rax)
    cmove 16(%rsp,%rax), %rsi
    je .Lcaller_known
3:  add $8, %eax
    cmp $128, %eax
    jne 2b
    jmp .Lcaller_known
    .cfi_endproc
    .size arcprof_attached_nested, . - arcprof_attached_nested

    .type arcprof_attached_slowly, @function
arcprof_attached_slowly:
    .cfi_startproc
    mov %rdi, %rdx
    jmp .Lcallee_known
    .cfi_endproc
    .size arcprof_attached_slowly, . - arcprof_attached_slowly

# In: %rsi is the caller, and four registers are saved below %rsp.
# The Rust code is built for plain SSE2, which leaves the upper halves of ymm and zmm alone.
    .type arcprof_count_slowly, @function
arcprof_count_slowly:
    .cfi_startproc
    mov (%rsp), %rdx
.Lcallee_known:
    cmpb $0, {paused}(%rip)
    jne 4f
    lea -32(%rsp), %rsp
    .cfi_def_cfa_offset 40
    push %rbp
    .cfi_def_cfa_offset 48
    .cfi_offset %rbp, -48
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %rdi
    push %r8
    push %r9
    push %r10
    push %r11
    sub $256, %rsp
    and $-16, %rsp
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps %xmm\n, 16*\n(%rsp)
    .endr
    mov %rsi, %rdi
    mov %rdx, %rsi
    call {count}
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps 16*\n(%rsp), %xmm\n
    .endr
    lea -40(%rbp), %rsp
    pop %r11
    pop %r10
    pop %r9
    pop %r8
    pop %rdi
    pop %rbp
    .cfi_def_cfa %rsp, 40
    .cfi_restore %rbp
    lea 32(%rsp), %rsp
    .cfi_def_cfa_offset 8
4:  restore
    .cfi_endproc
    .size arcprof_count_slowly, . - arcprof_count_slowly
