# The ways into the agent other than counting. The recorder patches jumps to the arcprof_ names
# into libc and the loader. Unless it says otherwise, each follows the C calling convention.

    .section .text.entry, "ax", @progbits

    .macro hook name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro save register
    push \register
    .cfi_adjust_cfa_offset 8
    .endm

    .macro load register
    pop \register
    .cfi_adjust_cfa_offset -8
    .endm

# The loader calls this for the value of the second word below, once it has filled in the first.
    .type arcprof_relocated, @gnu_indirect_function
arcprof_relocated:
    .cfi_startproc
    mov arcprof_relocations(%rip), %rdi
    jmp {relocated}
    end arcprof_relocated

    .pushsection .relocated, "aw", @progbits
    .p2align 3
    .weak __libc_stack_end
arcprof_relocations:
    .quad __libc_stack_end
    .quad arcprof_relocated
    .popsection

    hook arcprof_preloaded
    jmp {preloaded}
    end arcprof_preloaded

# Copied into a static program, and run before its entry point: maps the agent and goes there.
# In: %rdi, %rsi, %rdx, %r10, %r8 and %r9 are mmap's arguments for zeroed memory of the agent's
# whole size, %r12 is the size of its code, %r13 its descriptor, %r14 the offset of
# arcprof_injected, and %rbx the program's entry point, where it goes if either mapping fails.
    hook arcprof_bootstrap
    .cfi_undefined %rip
    mov $9, %eax
    syscall
    test %rax, %rax
    js 2f
    mov %rax, %rdi
    mov %r12, %rsi
    mov $5, %dl
    mov $0x12, %r10b
    mov %r13, %r8
    mov $9, %eax
    syscall
    test %rax, %rax
    js 2f
    mov %r13d, %edi
    add %r14, %rax
    jmp *%rax
2:  mov %r13d, %edi
    mov $3, %eax
    syscall
    xor %edx, %edx
    jmp *%rbx
    end arcprof_bootstrap

# Reached from the bootstrap in a static program. In: %edi is the agent's descriptor, %rbx the
# program's entry point, and %rsp the stack as the kernel made it.
    hook arcprof_injected
    .cfi_undefined %rip
    call {injected}
    xor %edx, %edx
    jmp *%rbx
    end arcprof_injected

# Stands in for _dl_debug_state, which the loader knows to be empty: no integer register changes.
    .macro loader_hook name, function
    hook \name
    .irp register, %rax,%rcx,%rdx,%rsi,%rdi,%r8,%r9,%r10,%r11
    save \register
    .endr
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    and $-16, %rsp
    call \function
    leave
    .cfi_def_cfa %rsp, 80
    .cfi_restore %rbp
    .irp register, %r11,%r10,%r9,%r8,%rdi,%rsi,%rdx,%rcx,%rax
    load \register
    .endr
    ret
    end \name
    .endm

    loader_hook arcprof_loader_event, {loader_event}
    loader_hook arcprof_attached_loader_event, {attached_loader_event}

# Called by the trampoline. In: %rdi is the entry slot. Out: %rax is positive if this copy of the agent stays.
# Keeps the vector registers, which hold the arguments of the function that called mcount.
    hook arcprof_arrive
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $256, %rsp
    and $-16, %rsp
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps %xmm\n, 16*\n(%rsp)
    .endr
    lea arcprof_attached(%rip), %rsi
    call {arrive}
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps 16*\n(%rsp), %xmm\n
    .endr
    leave
    .cfi_def_cfa %rsp, 8
    ret
    end arcprof_arrive

    hook arcprof_find_object
    jmp {find_object}
    end arcprof_find_object

    hook moncontrol
    jmp {switch}
    end moncontrol

    hook monstartup
    mov $1, %edi
    jmp {switch}
    end monstartup

    .globl __monstartup
    .type __monstartup, @function
    .set __monstartup, monstartup

# Destructors run after this, and their calls count too.
    hook _mcleanup
    ret
    end _mcleanup

# Called in place of the execve and execveat system calls, with their convention:
# only %rax, %rcx and %r11 change.
    .macro exec_hook name, number
    hook \name
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %r9
    push %r8
    push %r10
    push %rdx
    push %rsi
    push %rdi
    mov $\number, %edi
    mov %rsp, %rsi
    and $-16, %rsp
    call {exec}
    lea -48(%rbp), %rsp
    pop %rdi
    pop %rsi
    pop %rdx
    pop %r10
    pop %r8
    pop %r9
    pop %rbp
    .cfi_def_cfa %rsp, 8
    ret
    end \name
    .endm

    exec_hook arcprof_execve, 59
    exec_hook arcprof_execveat, 322

# Called in place of loading clone's number into %eax. In: %rdi holds the flags.
# Changes %eax and the flags.
    hook arcprof_clone
    mov %edi, %eax
    # CLONE_VM without CLONE_VFORK or CLONE_SETTLS: two threads that look like one.
    and $0x84100, %eax
    cmp $0x100, %eax
    jne 2f
    .irp register, %rdx,%rsi,%rdi,%r8,%r10
    save \register
    .endr
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    and $-16, %rsp
    call {share_tls}
    leave
    .cfi_def_cfa %rsp, 48
    .cfi_restore %rbp
    .irp register, %r10,%r8,%rdi,%rsi,%rdx
    load \register
    .endr
2:  mov $56, %eax
    ret
    end arcprof_clone

# Jumped to in place of vfork's system call. In: %rdi is the caller's return address, which vfork
# keeps off the stack because the child will overwrite that. Out: %rax is the result. %rdi is as it
# was, and so is %rsi, in which glibc 2.17 keeps the pid.
    .macro vfork_hook number
    hook arcprof_vfork_\number
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %rdi
    save %rdi
    .cfi_offset %rip, -8
    save %rsi
    call {vfork_enter}
    load %rsi
    load %rdi
    .cfi_register %rip, %rdi
    mov %rax, %rdx
    mov $58, %eax
    syscall
    test %eax, %eax
    jz 2f
    save %rdi
    .cfi_offset %rip, -8
    .irp register, %rsi,%rax,%rax
    save \register
    .endr
    mov %rdx, %rdi
    call {vfork_leave}
    .irp register, %rax,%rax,%rsi,%rdi
    load \register
    .endr
    .cfi_register %rip, %rdi
2:  jmp *{vfork_resume}+8*\number(%rip)
    end arcprof_vfork_\number
    .endm

    vfork_hook 0
    vfork_hook 1
