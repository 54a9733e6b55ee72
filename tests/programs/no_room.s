# A function that has no instruction of five bytes, and no padding within the reach of a short jump.

    .macro filler name
    .type \name, @function
\name:
    .cfi_startproc
    .rept 100
    inc %eax
    .endr
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    .text
    filler before

    .globl cramped
    .type cramped, @function
cramped:
    .cfi_startproc
    push %rbx
    pop %rbx
    ret
    .cfi_endproc
    .size cramped, . - cramped

    filler after

    .section .note.GNU-stack, "", @progbits
