# The attach trampoline: the way into a process that is running already.
#
# The recorder copies it over a function of glibc's that runs only at the start, and gives that
# function's unwind entry the rules below. It then points the call inside glibc's mcount at it. The
# first thread to come through loads the agent. No thread is stopped or waits for another, and if
# anything fails, the call goes where it went before.

    .section .text.entry, "ax", @progbits

    .p2align 3
    .globl arcprof_trampoline
    .type arcprof_trampoline, @function
arcprof_trampoline:
    .cfi_startproc
.Lparams:
    .zero {params_bytes}

# In:       %rdi is the caller, and %rsi the callee.
# Clobbers: the flags, %rax, %rcx, %rdx, %rsi, %rdi, %r8 and %r9, which glibc has saved.
arcprof_trampoline_mcount:
    mov .Lparams+{slot}(%rip), %rcx
    mov {entry}(%rcx), %rax
    test %rax, %rax
    jz 2f
    jmp *%rax
2:  mov .Lparams+{agent_id}(%rip), %edx
    cmp {failed}(%rcx), %edx
    je 3f
    call arcprof_trampoline_bell
    jmp arcprof_trampoline_mcount
3:  jmp *.Lparams+{inner_mcount}(%rip)

# Stand in for _dl_find_object and dl_iterate_phdr, so that unwinders find the agent once it is mapped.
    .macro dispatch name, number
arcprof_trampoline_\name:
    mov .Lparams+{lookups}+8*\number(%rip), %rdx
    mov .Lparams+{slot}(%rip), %rax
    mov {agent}(%rax), %rax
    test %rax, %rax
    jz 2f
    add $arcprof_attached_\name - arcprof_trampoline, %rax
    add .Lparams+{own_offset}(%rip), %rax
    jmp *%rax
2:  jmp *%rdx
    .endm

    dispatch find_object, 0
    dispatch iterate_phdr, 1

# Where _dl_debug_state jumps to. Clobbers: the flags.
arcprof_trampoline_loader:
    push %rax
    .cfi_def_cfa_offset 16
    mov .Lparams+{slot}(%rip), %rax
    cmpq $0, {orders}(%rax)
    je 3f
    call arcprof_trampoline_bell
3:  cmpq $0, {entry}(%rax)
    je 2f
    mov {agent}(%rax), %rax
    add $arcprof_attached_loader_event - arcprof_trampoline, %rax
    add .Lparams+{own_offset}(%rip), %rax
    call *%rax
2:  pop %rax
    .cfi_def_cfa_offset 8
    ret

# Called in place of the comparison that tells a system call's error from its result.
arcprof_trampoline_waking_bell:
    cmp $-4096, %rax
# Loads the agent, and has it follow the recorder's orders. A bell jumps here in place of a `ret`.
# Clobbers: nothing, not even the flags.
arcprof_trampoline_bell:
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    pushfq
    .irp register, %rax,%rcx,%rdx,%rsi,%rdi,%r8,%r9,%r10,%r11
    push \register
    .endr
    mov .Lparams+{slot}(%rip), %rcx
    mov .Lparams+{agent_id}(%rip), %edx
    push %rdx
    cmpq $0, {entry}(%rcx)
    jne 5f
    cmp {failed}(%rcx), %edx
    je 7f
    cmpq $0, {agent}(%rcx)
    jne 5f
    # shmat(agent, 0, SHM_RDONLY | SHM_EXEC)
    lea -1(%rdx), %edi
    xor %esi, %esi
    mov $0x9000, %edx
    mov $30, %eax
    syscall
    test %rax, %rax
    js 6f
    mov %rax, %r8
    add .Lparams+{secret_at}(%rip), %rax
    mov (%rax), %rax
    cmp .Lparams+{secret}(%rip), %rax
    je 3f
    # shmdt, since it is a stranger's segment, of any size.
    mov %r8, %rdi
    mov $67, %eax
    syscall
    mov $-{eidrm}, %eax
    jmp 6f

    # mmap(its variables, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS)
3:  mov .Lparams+{code_size}(%rip), %edi
    mov .Lparams+{size}(%rip), %esi
    sub %edi, %esi
    add %r8, %rdi
    mov $3, %edx
    mov $0x32, %r10d
    xor %r9d, %r9d
    mov $9, %eax
    syscall
    mov %rax, %r9
    test %rax, %rax
    js 4f
    mov .Lparams+{slot}(%rip), %rcx
    xor %eax, %eax
    lock cmpxchg %r8, {agent}(%rcx)
    je 5f
    # munmap, after a failure or if another thread's copy came first.
4:  mov %r8, %rdi
    mov .Lparams+{size}(%rip), %esi
    mov $11, %eax
    syscall
    mov %r9, %rax
    test %rax, %rax
    js 6f

5:  mov .Lparams+{slot}(%rip), %rax
    mov {agent}(%rax), %rax
    add $arcprof_arrive - arcprof_trampoline, %rax
    add .Lparams+{own_offset}(%rip), %rax
    lea .Lparams(%rip), %rdi
    mov -16(%rbp), %rsi
    call *%rax
    test %eax, %eax
    jz 7f
    # %eax is the negated error number.
6:  mov .Lparams+{slot}(%rip), %rcx
    mov (%rsp), %edx
    mov %eax, {error}(%rcx)
    mov %edx, {failed}(%rcx)
    cmpq $0, {entry}(%rcx)
    jne 7f
    # prctl(PR_GET_NAME), and then PR_SET_NAME twice: to FAILURE_NAME, and back.
    neg %eax
    mov %eax, %r9d
    push %rax
    push %rax
    mov %rsp, %rsi
    mov $16, %edi
    mov $157, %eax
    syscall
    push %r9
    movabs ${failure_name}, %rax
    push %rax
    dec %edi
    .rept 2
    mov %rsp, %rsi
    mov $157, %eax
    syscall
    pop %rax
    pop %rax
    .endr
7:  pop %rdx
    .irp register, %r11,%r10,%r9,%r8,%rdi,%rsi,%rdx,%rcx,%rax
    pop \register
    .endr
    popfq
    pop %rbp
    .cfi_def_cfa %rsp, 8
    .cfi_restore %rbp
    ret
    .cfi_endproc
    .size arcprof_trampoline, . - arcprof_trampoline
