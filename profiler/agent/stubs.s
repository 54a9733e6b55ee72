# The head of each file of stubs: its unwind tables, and the near counter. The recorder copies it, and
# fills in the bytes before each of the labels that end in `_at`. No code here runs where it stands.

    .section .text.entry, "ax", @progbits

    .p2align 6
arcprof_stub_head:
    # .eh_frame_hdr: version 1, a 32-bit relative pointer to the tables, and no index.
    .byte 1, 0x1b, 0xff, 0xff
    .long 2f - .

    # The stubs' rules say that the instruction which a stub stands for has called it. R gives relative
    # addresses. They do not mark a signal's frame, where libunwind would look for a saved context.
2:  .long 3f - . - 4
    .long 0
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 16, 1, 0x1b
    .byte 0, 0, 0, 0, 0, 0, 0

3:  .long 8f - . - 4
    .long . - 2b
    .long .Lend - ., 0
arcprof_head_length_at:
    .byte 0

    # The address of a field of the instruction's `Origins`, which are so far behind the code.
    .macro field offset, label
    .byte 0x80, 0, 0x09, -{granule}, 0x1a, 0x0c          # breg %rip; const; and; const
    .long 0
\label:
    .byte 0x22, 0x23, \offset                            # plus; plus_uconst
    .endm

    .macro offset_in_granule
    .byte 0x80, 0, 0x08, {granule} - 1, 0x1a             # breg %rip; const; and
    .endm

    # The frame is at %rsp, or a word or the red zone above it.
    .byte 0x0f, 5f - 4f                                  # def_cfa_expression
4:  field {pushed}, arcprof_head_pushed_at
    .byte 0x94, 2                                        # deref_size
    offset_in_granule
    .byte 0x25, 0x31, 0x1a                               # shr; 1; and
    field {first}, arcprof_head_red_zone_at
    .byte 0x94, 4, 0x4f, 0x25, 0x32, 0x24                # deref_size; 31; shr; 2; shl
    .byte 0x23, 3, 0x24                                  # plus_uconst; shl
    .byte 0x77, 0, 0x22                                  # breg %rsp; plus

5:  .byte 0x16, 16, 7f - 6f                              # val_expression %rip
6:  field {distances}, arcprof_head_distances_at
    .byte 0x06                                           # deref
    offset_in_granule
    .byte 0x32, 0x24, 0x25, 0x3f, 0x1a                   # 2; shl; shr; 15; and
    field {first}, arcprof_head_first_at
    .byte 0x94, 4, 0x0c, 0xff, 0xff, 0xff, 0x7f, 0x1a    # deref_size; const; and
    .byte 0x22, 0x0e                                     # plus; const
    .quad 0
arcprof_head_bias_at:
    .byte 0x22                                           # plus
7:  .p2align 3, 0

    # The rules of the near counter, which pushes nothing.
8:  .long 9f - . - 4
    .long 0
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 16, 1, 0x1b
    .byte 0x0c, 7, 8, 0x90, 1, 0, 0                      # def_cfa %rsp + 8; offset %rip
9:  .long 20
    .long . - 8b
    .long arcprof_near_counter - ., .Lend - arcprof_near_counter
    .quad 0
    .long 0

    .p2align 3, 0
    # Where the agent has `arcprof_near_is_closed`, `arcprof_near_miss`, `arcprof_on_zero`, and the
    # routines of timing.s and copies.s.
.Lis_closed:
    .quad 0
arcprof_head_is_closed_at:
.Lmiss:
    .quad 0
arcprof_head_miss_at:
    .quad 0
arcprof_head_on_zero_at:
    .quad 0
arcprof_head_start_timer_at:
    .quad 0
arcprof_head_stop_timer_at:
    .quad 0
arcprof_head_stop_timer_elsewhere_at:
    .quad 0
arcprof_head_escape_at:
    .quad 0
arcprof_head_new_caller_at:
    .quad 0
arcprof_head_region_at:

# Counts a call whose stub does not know the caller, in the hash table at %gs.
#
# In:       %rax is the callee. Below the stack pointer are its old value, and the caller.
# Clobbers: the flags, and nothing else. Even %r11 can be live, where a compiler sees the callee.
    .p2align 6, 0
arcprof_near_counter:
    mov %rcx, -16(%rsp)
    mov %rax, -{caller_below}-8(%rsp)
    mov .Lis_closed(%rip), %rcx
    movzbl (%rcx), %ecx
    test %ecx, %ecx
    jnz 9f
    search_at_gs
9:  jmp *.Lmiss(%rip)
    .p2align 4, 0xcc
.Lend:
    .size arcprof_near_counter, . - arcprof_near_counter
    .size arcprof_stub_head, . - arcprof_stub_head
