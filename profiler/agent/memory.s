# The routines that compiled Rust takes for granted, with the C calling convention.
# libc's would clear the upper halves of the vector registers, which may hold arguments.

    .text

    .hidden memcpy
    .globl memcpy
memcpy:
    .cfi_startproc
    mov %rdi, %rax
    mov %rdx, %rcx
    rep movsb
    ret
    .cfi_endproc

    .hidden memset
    .globl memset
memset:
    .cfi_startproc
    mov %rdi, %r8
    mov %esi, %eax
    mov %rdx, %rcx
    rep stosb
    mov %r8, %rax
    ret
    .cfi_endproc
