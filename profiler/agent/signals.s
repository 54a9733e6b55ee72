# The ways in and out of a process that is sampled by timers.

    .section .text.entry, "ax", @progbits

# The handler that the kernel has for the timers' signal, and for each that the program handles.
#
# Until the program's handler begins, %xmm15 has the frame's address, for a signal that comes meanwhile. The compiler
# takes vector registers from %xmm0 up, and the agent needs few.
    hook arcprof_on_signal
    movq %rsp, %xmm15
    .irp register, %rdi,%rsi,%rdx
    save \register
    .endr
    lea 24(%rsp), %rsi
    call {deliver}
    mov %rax, %r11
    mov %rdx, %rax
    .irp register, %rdx,%rsi,%rdi
    load \register
    .endr
    test %r11, %r11
    jz 3f
    test %rax, %rax
    jz 2f
    mov %rax, %rsp
    lea {signal_details}(%rax), %rsi
    lea {signal_context}(%rax), %rdx
    xor %eax, %eax
2:  pxor %xmm15, %xmm15
    jmp *%r11
3:  ret
    end arcprof_on_signal

# Unwinders and debuggers know a signal's return by these very bytes, where no unwind entry covers it or the
# byte before.
    nop
    .globl arcprof_signal_return
arcprof_signal_return:
    .byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0
    syscall

# Stands in for glibc's _exit.
    hook arcprof_exit
    save %rdi
    call {on_process_exit}
    mov (%rsp), %edi
    mov ${exit_group}, %eax
    syscall
    mov ${exit}, %eax
    syscall
    hlt
    end arcprof_exit
