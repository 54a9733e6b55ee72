# What the recorder makes a program's file of stubs from: `arcprof_stub_head`, and then a copy of
# `arcprof_stub` for each direct call of a -pg function. Nothing here runs where it stands.

    .section .text.entry, "ax", @progbits

# Called in place of the function. It does all that the function would up to its return from mcount,
# and goes on from there. Without a table, it goes on at the call of mcount instead.
#
# The recorder puts the function's prologue just before `arcprof_stub_count`, and fills in the four
# bytes before each label after that.
#
# Clobbers: the flags, and %r11, which the ABI lets any call destroy.
    .p2align 6
arcprof_stub:
    .fill {prologue_room}, 1, 0xcc
arcprof_stub_count:
    mov %fs:0x7fffffff, %r11
arcprof_stub_tls:
    add 0x7fffffff(%rip), %r11
arcprof_stub_gate:
    {{disp32}} jnc arcprof_stub
arcprof_stub_miss:
    incq 0x7fffffff(%r11)
arcprof_stub_counter:
    {{disp32}} jmp arcprof_stub
arcprof_stub_resume:
    .org arcprof_stub + {stub_bytes}, 0xcc
    .size arcprof_stub, . - arcprof_stub

# Unwind tables, for a signal that strikes in a stub. They say that the stub has in turn interrupted
# its function, at the instruction that it stands for.
arcprof_stub_head:
    # .eh_frame_hdr: version 1, a 32-bit relative pointer to the tables, and no index.
    .byte 1, 0x1b, 0xff, 0xff
    .long 2f - .

    # The CIE. S marks the frame as a signal's, and R gives that same kind of pointer.
2:  .long 3f - . - 4
    .long 0
    .byte 1
    .asciz "zRS"
    .byte 1, 0x78, 16, 1, 0x1b
    .byte 0x0c, 7, 0                        # def_cfa %rsp, 0
    .p2align 3, 0

    # The FDE.
3:  .long 6f - . - 4
    .long . - 2b
    .long arcprof_stub_head - .
    .long {most_stub_bytes}
    .byte 0
    .byte 0x16, 16, 5f - 4f                 # val_expression %rip
    # The call of mcount, which is where this stub's jnc goes.
4:  .byte 0x80, 0, 0x09, -{stub_bytes}, 0x1a            # %rip, rounded down
    .byte 0x23, arcprof_stub_miss - arcprof_stub        # plus
    .byte 0x12, 0x34, 0x1c, 0x94, 4                     # the four bytes before that,
    .byte 0x08, 32, 0x24, 0x08, 32, 0x26, 0x22          # with their sign, added
    # Less whatever is left of the prologue.
    .byte 0x80, 0, 0x08, {stub_bytes} - 1, 0x1a         # the rest of %rip,
    .byte 0x08, {prologue_room}, 0x1c                   # minus
    .byte 0x12, 0x08, 63, 0x26, 0x1a, 0x22              # if negative, added
5:  .p2align 3, 0
6:  .long 0
    .org arcprof_stub_head + {head_bytes}, 0
    .size arcprof_stub_head, . - arcprof_stub_head

    .section .tbss, "awT", @nobits
    .p2align 3
    .globl arcprof_tickets
    .hidden arcprof_tickets
arcprof_tickets:
    .zero 16
