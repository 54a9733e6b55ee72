# What the stubs of a process that was running already call. live_abi.rs has their `Links`.

    .section .text.entry, "ax", @progbits

    # Out: %rax is the thread's table, and the zero flag is set. Goes to `miss` if it has none. Clobbers: %rcx.
    # `directory` has an eighth of its address.
    .macro find_table directory, miss
    mov %fs:{tid}, %ecx
    movzwl %cx, %eax
    add \directory, %rax
    mov (,%rax,8), %rax
    test %rax, %rax
    jz \miss
    shl ${tid_shift}, %rcx
    add %fs:0, %rcx
    cmp {owner}(%rax), %rcx
    jne \miss
    .endm

    # Sets the zero flag if the process has acted on the arena's lease. Clobbers: %rcx.
    .macro check_lease
    mov {live_lease}(%rip), %rcx
    mov (%rcx), %rcx
    cmp arcprof_live+{status_lease}(%rip), %rcx
    .endm

    # Keeps all the registers, and the arguments below the stack pointer.
    .macro prepare_below
    lea -64(%rsp), %rsp
    .cfi_adjust_cfa_offset 64
    call arcprof_live_prepare
    lea 64(%rsp), %rsp
    .cfi_adjust_cfa_offset -64
    .endm

# This takes the place of the near counter in the head of such stubs. No code here runs where it stands.
    .p2align 6
arcprof_live_counter:
    .set .Llinks, arcprof_live_counter - (arcprof_near_counter - arcprof_stub_head) - {page_bytes}
    mov %rcx, -16(%rsp)
    lea .Llinks(%rip), %rcx
    jmp *{links_count}(%rcx)

# Called by the stub of a call site.
# Out:      with the zero flag set, %rax is the thread's table, and its old value is below the stack pointer.
# Clobbers: the flags, and nothing else.
    .p2align 4, 0xcc
arcprof_live_find:
    save_two
    mov .Llinks+{links_lease}(%rip), %rcx
    mov (%rcx), %rcx
    cmp .Llinks+{links_expected}(%rip), %rcx
    jne 2f
    find_table .Llinks+{links_directory}(%rip), 2f
    mov -16(%rsp), %rcx
    ret
2:  mov -16(%rsp), %rcx
    mov -8(%rsp), %rax
    call *.Llinks+{links_prepare}(%rip)
    je arcprof_live_find
    ret
    .size arcprof_live_counter, . - arcprof_live_counter

# The unwind tables for a file's spares, which the recorder copies and fills in as it does a head. They say that the
# instruction has called it for which its jump leads to a stub.
    .p2align 3
arcprof_spare_rules:
    .byte 1, 0x1b, 0xff, 0xff
    .long 2f - .
2:  .long 3f - . - 4
    .long 0
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 16, 1, 0x1b
    .byte 0x0c, 7, 0                                     # def_cfa %rsp
3:  .long 6f - . - 4
    .long . - 2b
    .long 0
arcprof_spare_text_at:
    .long 0
arcprof_spare_text_bytes_at:
    .byte 0
    .byte 0x16, 16, 5f - 4f                              # val_expression %rip
4:  .byte 0x80, 1, 0x94, 4                               # breg %rip + 1; deref_size
    .byte 0x08, 32, 0x24, 0x08, 32, 0x26                 # 32; shl; 32; shra
    .byte 0x80, 5 + {first}, 0x22, 0x0c                  # breg %rip; plus; const
    .long 0
arcprof_spare_length_at:
    .byte 0x22, 0x94, 4, 0x0e                            # plus; deref_size; const
    .quad 0
arcprof_spare_bias_at:
    .byte 0x22                                           # plus
5:  .p2align 2, 0
6:  .long 0
    .size arcprof_spare_rules, . - arcprof_spare_rules

# Follows the recorder's orders, and gives the thread a table. Sets the zero flag if it then has one.
# Clobbers: the flags, and nothing else.
    hook arcprof_live_prepare
    .irp register, %rax,%rcx,%r11
    save \register
    .endr
    call_keeping_all "call_keeping_vectors {live_prepare}"
    cmp $1, %al
    .irp register, %r11,%rcx,%rax
    load \register
    .endr
    ret
    end arcprof_live_prepare

# Counts a call whose stub does not know the caller, in the tables that mcount uses.
# In: as for the near counter, with %rcx saved and pointing at the links.
    begin arcprof_live_count
    mov %rax, -{caller_below}-8(%rsp)
    mov %rcx, %rax
    check_lease
    jne 6f
    count -{caller_below}(%rsp), -{caller_below}-8(%rsp), check=need_tls
6:  prepare_below
    check_lease
    jne 7f
    # These stubs may be an earlier recording's, and now idle.
    mov %rax, %rcx
    mov -{caller_below}-8(%rsp), %rax
    jmp *{links_count}(%rcx)
7:  restore_two
    finish arcprof_live_count

    # Leaves the thread's table below the stack pointer, or else returns. It comes before the clock is read, so that
    # making a table is no part of the first call's time.
    .macro need_table
    mov %rax, -56(%rsp)
    mov %rcx, -32(%rsp)
2:  check_lease
    jne 3f
    mov {live_tables}(%rip), %rax
    shr $3, %rax
    mov %rax, -64(%rsp)
    find_table -64(%rsp), 3f
    jmp 4f
3:  prepare_below
    je 2b
    mov -32(%rsp), %rcx
    mov -8(%rsp), %rax
    ret
4:  mov %rax, -64(%rsp)
    mov -32(%rsp), %rcx
    mov -56(%rsp), %rax
    .endm

    .macro live_escaper
    mov %fs:{tid}, %eax
    .endm

    .macro add_table
    add -64(%rsp), %rdx
    .endm

# These four are as in timing.s.
    begin arcprof_live_start_timer
    need_table
    jmp arcprof_start_timer
    finish arcprof_live_start_timer

    escape arcprof_live_escape, live_escaper
    stop_timers arcprof_live_stop_timer, live_escaper, need_table, add_table

# For stubs that no recording uses.
    hook arcprof_live_idle_count
    mov -16(%rsp), %rcx
arcprof_live_idle_timer:
    mov -8(%rsp), %rax
arcprof_live_idle_prepare:
    test %rsp, %rsp
    ret
    end arcprof_live_idle_count
    .globl arcprof_live_idle_timer, arcprof_live_idle_prepare, arcprof_live_escape
    .globl arcprof_live_stop_timer, arcprof_live_stop_timer_elsewhere
