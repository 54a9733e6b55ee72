# Code that is never run. Each label is an address for a register or for a word on the stack.

.macro function name
    .p2align 4
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

    .text
    .globl _start
function _start
    .cfi_startproc
    .cfi_undefined %rip
    call framed
in_start:
    call *%rax
in_start_by_pointer:
    hlt
    .cfi_endproc
end _start

function framed
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $16, %rsp
in_framed:
    .irp callee, leaf, saver, aligner, switcher, quitter, spinner, lazy_entry, forwarder, liar, hider, dropper
    call \callee
after_\callee:
    .endr
    call *%rax
after_pointer:
    # With the last byte of this, the next instruction also reads as a direct call into `filler`.
    lea (%rax,%r13,8), %r13
    call *(%r13)
after_ambiguous:
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
end framed

function leaf
    dec %rdi
in_leaf:
    jnz leaf
    ret
end leaf

function forwarder
    jmp leaf
end forwarder

function saver
    push %rbx
saver_after_push:
    push %rbp
    sub $24, %rsp
    mov %rdi, %rbp
in_saver:
    dec %rbp
    jnz in_saver
    add $24, %rsp
    pop %rbp
saver_after_pop:
    pop %rbx
    ret
end saver

function aligner
    mov %rsp, %rax
    and $-32, %rsp
aligner_before_store:
    sub $32, %rsp
    mov %rax, 8(%rsp)
in_aligner:
    xor %eax, %eax
    mov 8(%rsp), %rsp
    ret
end aligner

function switcher
    push %rbx
in_switcher:
    jmp *%rax
    pop %rbx
    ret
end switcher

function dropper
1:  push %rax
    dec %rdx
    jnz 1b
in_dropper:
    pop %rax
    dec %rdi
    jnz in_dropper
    ret
end dropper

# Past its call that never returns lies a function with no frame.
function quitter
    sub $8, %rsp
in_quitter:
    call spinner
end quitter

function neighbour
    ret
end neighbour

function spinner
    jmp spinner
end spinner

plt_head:
    push slots+8(%rip)
plt_head_jump:
    jmp *slots+16(%rip)
lazy_entry:
    jmp *slots+24(%rip)
lazy_push:
    push $0
    jmp plt_head

# Its rule leaves out the push.
function liar
    .cfi_startproc
    push %rbx
in_liar:
    pop %rbx
    ret
    .cfi_endproc
end liar

# Its rule goes by a word in the red zone, which is also in its frame.
function hider
    .cfi_startproc
    mov %rsp, %rax
    sub %rdi, %rsp
    mov %rax, 8(%rsp)
    mov %rax, -8(%rsp)
    .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8
in_hider:
    mov -8(%rsp), %rsp
    ret
    .cfi_endproc
end hider

# The interrupted stack pointer and instruction pointer are the first two words on its stack.
function restorer
    .cfi_startproc
    .cfi_signal_frame
    .cfi_escape 0x0f, 3, 0x77, 0, 0x06
    .cfi_escape 0x10, 16, 2, 0x77, 8
    nop
in_restorer:
    syscall
    .cfi_endproc
end restorer

function context_maker
    jmp *%rbx
context_end:
    call spinner
    hlt
end context_maker

function _PyEval_EvalFrameDefault
    .globl _PyEval_EvalFrameDefault
    nop
in_evaluator:
    ret
end _PyEval_EvalFrameDefault

filler:
    .skip 0x560000, 0xcc

    .data
slots:
    .zero 32
    .section .note.GNU-stack, "", @progbits
