/* One read-only, executable segment at offset 0, then zeroed memory: two calls of mmap are all it
   takes to load the agent into a static program. The relocations are for the stubs' thread-local
   storage and for starting in the loader, and such a program uses neither. */
PHDRS {
  text PT_LOAD FILEHDR PHDRS FLAGS(5);
  unwind PT_GNU_EH_FRAME FLAGS(4);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(6);
  tls PT_TLS FLAGS(4);
  note PT_NOTE FLAGS(4);
  stack PT_GNU_STACK FLAGS(6);
  /* The recorder makes this a segment that stands for the stubs. */
  spare PT_NULL FLAGS(5);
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
  .eh_frame_hdr : { *(.eh_frame_hdr) } :text :unwind
  .stub_frames : { KEEP(*(.stub_frames)) } :text
  .eh_frame : { KEEP(*(.eh_frame)) }
  .frames_end : { LONG(0) }
  .text : { KEEP(*(.text.entry)) *(.text .text.*) }
  HIDDEN(arcprof_text_end = .);
  . = ALIGN(4096);
  .dynamic : { *(.dynamic) } :data :dynamic
  .tbss : { *(.tbss) } :data :tls
  .got : { *(.got) } :data
  .relocated : { KEEP(*(.relocated)) }
  .data : { *(.data .data.*) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.comment .note.gnu.property .sframe) }
}
ASSERT(SIZEOF(.rela.dyn) == 3 * 24, "the agent must need no other relocation")
ASSERT(ADDR(.stub_frames) + SIZEOF(.stub_frames) == ADDR(.eh_frame), "the unwind tables must have no gap")
ASSERT(SIZEOF(.data) == 0, "the agent's variables must all start as zero")
