# The attach trampoline: the way into a process that is running already.
#
# The recorder copies it into unused text of that process, with a TrampolineParams behind it, and points
# the call inside glibc's mcount at it. The first thread to come through loads the agent. No thread
# is stopped or waits for another, and if anything fails, the call goes where it went before.
#
# In:       %rdi is the caller, and %rsi the callee.
# Clobbers: the flags, %rax, %rcx, %rdx, %rsi, %rdi, %r8 and %r9, which glibc has saved.

    .section .text.entry, "ax", @progbits

    .p2align 3
    .globl arcprof_trampoline
    .type arcprof_trampoline, @function
arcprof_trampoline:
.Lagain:
    mov .Lparams+{slot}(%rip), %rcx
    mov (%rcx), %rax
    test %rax, %rax
    jz 2f
    jmp *%rax
2:  mov .Lparams+{agent}(%rip), %edx
    cmp {failed}(%rcx), %edx
    jne 3f
    jmp *.Lparams+{original}(%rip)

3:  push %rdi
    push %rsi
    push %r10
    push %r11
    push %rbx
    push %rdx
    # shmat(agent, 0, SHM_RDONLY | SHM_EXEC)
    lea -1(%rdx), %edi
    xor %esi, %esi
    mov $0x9000, %edx
    mov $30, %eax
    syscall
    mov %eax, %r9d
    test %rax, %rax
    js 6f
    mov %rax, %rbx
    add .Lparams+{secret_at}(%rip), %rax
    mov (%rax), %rax
    cmp .Lparams+{secret}(%rip), %rax
    je 4f
    # shmdt, since it is a stranger's segment, of any size.
    mov %rbx, %rdi
    mov $67, %eax
    syscall
    mov $-{eidrm}, %r9d
    jmp 6f

    # mmap(its variables, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS)
4:  mov .Lparams+{code_size}(%rip), %rdi
    mov .Lparams+{size}(%rip), %rsi
    sub %rdi, %rsi
    add %rbx, %rdi
    mov $3, %edx
    mov $0x32, %r10d
    xor %r9d, %r9d
    mov $9, %eax
    syscall
    test %rax, %rax
    js 5f
    mov .Lparams+{slot}(%rip), %rdi
    mov .Lparams+{arrive_at}(%rip), %rax
    add %rbx, %rax
    call *%rax
    test %rax, %rax
    jg 7f
    # munmap
5:  mov %eax, %r9d
    mov %rbx, %rdi
    mov .Lparams+{size}(%rip), %rsi
    mov $11, %eax
    syscall
    # %r9d is the negated error number.
6:  mov .Lparams+{slot}(%rip), %rcx
    mov (%rsp), %edx
    mov %r9d, {error}(%rcx)
    mov %edx, {failed}(%rcx)
    cmpq $0, (%rcx)
    jne 7f
    # prctl(PR_GET_NAME), and then PR_SET_NAME twice: to FAILURE_NAME, and back.
    push %rax
    push %rax
    mov %rsp, %rsi
    mov $16, %edi
    mov $157, %eax
    syscall
    neg %r9d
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
    pop %rbx
    pop %r11
    pop %r10
    pop %rsi
    pop %rdi
    jmp .Lagain

# Where _dl_debug_state jumps to. Clobbers: the flags.
    .globl arcprof_trampoline_loader
arcprof_trampoline_loader:
    push %rax
    mov .Lparams+{slot}(%rip), %rax
    mov (%rax), %rax
    test %rax, %rax
    jz 2f
    add $arcprof_attached_loader_event - arcprof_attached, %rax
    call *%rax
2:  pop %rax
    ret
    .p2align 3
.Lparams:
    .size arcprof_trampoline, . - arcprof_trampoline
