/* One read-only, executable segment at offset 0, then zeroed memory: two calls of mmap are all it
   takes to load the agent into a static program. The relocations are for starting in the loader, which
   such a program does not do. */
PHDRS {
  text PT_LOAD FILEHDR PHDRS FLAGS(5);
  unwind PT_GNU_EH_FRAME FLAGS(4);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(6);
  note PT_NOTE FLAGS(4);
  stack PT_GNU_STACK FLAGS(6);
}
SECTIONS {
  . = SIZEOF_HEADERS;
  .note.gnu.build-id : { *(.note.gnu.build-id) } :text :note
  .hash : { *(.hash) } :text
  .gnu.hash : { *(.gnu.hash) }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .rela.dyn : { *(.rela.*) }
  .config : { KEEP(*(.config)) }
  .rodata : { *(.rodata .rodata.*) }
  .eh_frame_hdr : { HIDDEN(arcprof_eh_frame_hdr = .); *(.eh_frame_hdr) } :text :unwind
  .eh_frame : { KEEP(*(.eh_frame)) } :text
  .frames_end : { LONG(0) }
  .text : { KEEP(*(.text.entry)) *(.text .text.*) }
  HIDDEN(arcprof_text_end = .);
  . = ALIGN(4096);
  .dynamic : { *(.dynamic) } :data :dynamic
  .got : { *(.got) } :data
  .relocated : { KEEP(*(.relocated)) }
  .data : { *(.data .data.*) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.comment .note.gnu.property .sframe) }
}
ASSERT(SIZEOF(.rela.dyn) == 2 * 24, "the agent must need no other relocation")
ASSERT(SIZEOF(.data) == 0, "the agent's variables must all start as zero")
