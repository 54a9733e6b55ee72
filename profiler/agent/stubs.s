# What the recorder makes a program's file of stubs from: `arcprof_near_mcount`, and then a copy of
# `arcprof_stub` for each call that it diverts. It fills in the bytes before each of the labels that
# end in `_at`. No code here runs where it stands.

    .section .text.entry, "ax", @progbits

# Called at `arcprof_stub_entry` in place of the function. It does all that the function would up to
# its return from mcount, and goes on from there. Without counters, it only jumps to the function.
#
# The recorder adds the function's prologue, and the jump past its call of mcount.
#
# PROLOGUE_AT and PUSHED in abi.rs describe this code to the unwinders.
#
# Clobbers: the flags, and nothing else. Even %r11 can be live, where a compiler sees the callee.
    .p2align 6
arcprof_stub:
.Lmiss:
    pop %rax
    {{disp32}} jmp .Lmiss
arcprof_stub_function_at:
arcprof_stub_entry:
    push %rax
    mov %fs:0x7fffffff, %rax
arcprof_stub_ticket_at:
    add 0x7fffffff(%rip), %rax
arcprof_stub_key_at:
    jnc .Lmiss
    incq 0x7fffffff(%rax)
arcprof_stub_counter_at:
    pop %rax
    .org arcprof_stub + {prologue_at}
    .size arcprof_stub, . - arcprof_stub

# Called directly, where the program called mcount through its GOT or PLT. It has mcount's contract,
# and leaves to mcount any call that it can't count.
    .p2align 6, 0
arcprof_near_mcount:
    save_two
    mov %fs:0x7fffffff, %rax
arcprof_near_ticket_at:
    add 0x7fffffff(%rip), %rax
arcprof_near_key_at:
    jnc 9f
    search 8(%rbp), (%rsp), restore_two
9:  mov -16(%rsp), %rcx
    mov -8(%rsp), %rax
    jmp *0(%rip)
    .quad 0
arcprof_near_mcount_at:
    .org arcprof_near_mcount + {head_bytes}, 0
    .size arcprof_near_mcount, . - arcprof_near_mcount

# Unwind tables, for a signal that strikes in that file. They say that a stub has in turn interrupted
# its function, at the instruction that it stands for. The agent's own tables follow, so that this is
# the header of both.
    .section .stub_frames, "a", @progbits
    .p2align 3
    .globl arcprof_stub_frames
    .hidden arcprof_stub_frames
arcprof_stub_frames:
    # .eh_frame_hdr: version 1, a 32-bit relative pointer to the tables, and no index.
    .byte 1, 0x1b, 0xff, 0xff
    .long 2f - .

    # The stubs' CIE. S marks the frame as a signal's, and R gives absolute addresses.
2:  .long 3f - . - 4
    .long 0
    .byte 1
    .asciz "zRS"
    .byte 1, 0x78, 16, 1, 0
    .byte 0, 0, 0, 0, 0, 0

    # Their FDE, with their address and their length.
3:  .long 8f - . - 4
    .long . - 2b
    .quad 0, 0
arcprof_frames_stubs_at:
    .byte 0

    .macro offset_in_stub
    .byte 0x80, 0, 0x08, {stub_bytes} - 1, 0x1a         # breg %rip; const; and
    .endm

    # The frame is at %rsp, or a word above it.
    .byte 0x0f, 5f - 4f                                 # def_cfa_expression
4:  .byte 0x0e                                          # const
    .quad {pushed}
    offset_in_stub
    .byte 0x25, 0x31, 0x1a, 0x33, 0x24                  # shr; 1; and; 3; shl
    .byte 0x77, 0, 0x22                                 # breg %rsp; plus

    # The function is where the stub's first jump goes.
5:  .byte 0x16, 16, 7f - 6f                             # val_expression %rip
6:  .byte 0x80, 0, 0x09, -{stub_bytes}, 0x1a            # breg %rip; const; and
    .byte 0x23, arcprof_stub_function_at - arcprof_stub # plus_uconst
    .byte 0x12, 0x34, 0x1c, 0x94, 4                     # dup; 4; minus; deref_size 4
    .byte 0x08, 32, 0x24, 0x08, 32, 0x26, 0x22          # 32; shl; 32; shra; plus
    # So much of its prologue has run, unless that is negative.
    offset_in_stub
    .byte 0x08, {prologue_at}, 0x1c                     # const; minus
    .byte 0x12, 0x30, 0x2b, 0x1e, 0x22                  # dup; 0; gt; mul; plus
7:  .p2align 3, 0

    # The CIE and the FDE of `arcprof_near_mcount`, which pushes nothing.
8:  .long 9f - . - 4
    .long 0
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 16, 1, 0
    .byte 0x0c, 7, 8, 0x90, 1, 0, 0                     # def_cfa %rsp + 8; offset %rip
9:  .long 28
    .long . - 8b
    .quad 0, 0
arcprof_frames_near_at:
    .quad 0

    .section .tbss, "awT", @nobits
    .p2align 3
    .globl arcprof_tickets
    .hidden arcprof_tickets
arcprof_tickets:
    .zero {tickets_bytes}
