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

    # Goes on to that function of glibc's, if the recorder has named one.
    .macro pass_on original
    mov arcprof_originals+\original(%rip), %rax
    test %rax, %rax
    jz 2f
    jmp *%rax
2:  ret
    .endm

    .pushsection .bss
    .p2align 3
    .globl arcprof_originals
    .hidden arcprof_originals
arcprof_originals:
    .zero {originals_bytes}
    .popsection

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

# Stands in for _dl_debug_state, which the loader knows to be empty: no register changes.
    .macro loader_hook name, function
    hook \name
    .irp register, %rax,%rcx,%rdx,%rsi,%rdi,%r8,%r9,%r10,%r11
    save \register
    .endr
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    call_keeping_vectors \function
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

# The loader calls this in place of a _dl_debug_state that has a debugger's breakpoint.
    hook arcprof_debugged_loader_event
    call arcprof_loader_event
    jmp *arcprof_originals+{original_debug_state}(%rip)
    end arcprof_debugged_loader_event

# Called by the trampoline. In: %rdi is its parameters, and %rsi the thread's %rax. Out: %eax is 0 or a negated error number.
# Keeps the vector registers, which hold the arguments of the function that called mcount.
    hook arcprof_arrive
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    call_keeping_vectors {arrive}
    leave
    .cfi_def_cfa %rsp, 8
    .cfi_restore %rbp
    ret
    end arcprof_arrive

# Stand in for _dl_find_object and dl_iterate_phdr. The trampoline passes glibc's function in %rdx
# itself, and so enters by the second name.
    .macro lookup_hook name, number, function
    hook arcprof_\name
    mov arcprof_originals+{original_lookups}+8*\number(%rip), %rdx
arcprof_attached_\name:
    jmp \function
    end arcprof_\name
    .endm

    lookup_hook find_object, 0, {find_object}
    lookup_hook iterate_phdr, 1, {iterate_phdr}

    hook moncontrol
    save %rdi
    call {switch}
    load %rdi
    pass_on {original_moncontrol}
    end moncontrol

    hook monstartup
    .irp register, %rdi,%rsi,%rsi
    save \register
    .endr
    mov $1, %edi
    call {switch}
    .irp register, %rsi,%rsi,%rdi
    load \register
    .endr
    pass_on {original_monstartup}
    end monstartup

    .globl __monstartup
    .type __monstartup, @function
    .set __monstartup, monstartup

# Destructors run after this, and their calls count too.
    hook _mcleanup
    pass_on {original_mcleanup}
    end _mcleanup

    # Calls a function, and keeps all registers that a system call would keep.
    .macro call_keeping_all function
    .irp register, %rdx,%rsi,%rdi,%r8,%r9,%r10
    save \register
    .cfi_rel_offset \register, 0
    .endr
    save %rbp
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    \function
    leave
    .cfi_def_cfa_register %rsp
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbp
    .irp register, %r10,%r9,%r8,%rdi,%rsi,%rdx
    load \register
    .cfi_restore \register
    .endr
    .endm

# Jumped to by the stub of a system call that has returned 0, in place of going on at %r11.
# In: %ecx is the call's number. Clobbers: the flags, %rcx and %r11.
    hook arcprof_on_zero
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %r11
    lea -128(%rsp), %rsp
    .cfi_adjust_cfa_offset 128
    save %r11
    .cfi_rel_offset %rip, 0
    call_keeping_all "call_keeping_vectors {on_zero}"
    load %r11
    .cfi_register %rip, %r11
    lea 128(%rsp), %rsp
    .cfi_adjust_cfa_offset -128
    xor %eax, %eax
    jmp *%r11
    end arcprof_on_zero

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
    jnz 3f
    mov ${vfork}, %ecx
    mov arcprof_originals+{original_vforks}+8*\number(%rip), %r11
    jmp arcprof_on_zero
3:  save %rdi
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
    jmp *arcprof_originals+{original_vforks}+8*\number(%rip)
    end arcprof_vfork_\number
    .endm

    vfork_hook 0
    vfork_hook 1
