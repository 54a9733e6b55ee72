//! Refusing a file that would take minutes or gigabytes to read, as no linker's does.

use anyhow::{Result, ensure};
use object::read::elf::{ElfFile, FileHeader, Rela, SectionHeader, Sym};
use object::{Object, ObjectSection, SymbolIndex, elf};

pub const MOST_TABLE_BYTES: u64 = 256 << 20;
/// Names may overlap in the file, so this is no part of the former.
const MOST_NAME_BYTES: usize = 512 << 20;

pub fn check<Header: FileHeader>(elf: &ElfFile<Header>) -> Result<()> {
    let (sections, data, order) = (elf.elf_section_table(), elf.data(), elf.endian());
    let read_by_type = sections.iter().filter(|section| {
        [elf::SHT_SYMTAB, elf::SHT_DYNSYM, elf::SHT_DYNAMIC, elf::SHT_NOTE]
            .contains(&section.sh_type(order))
    });
    let relocations = sections.iter().filter(|section| {
        section.sh_type(order) == elf::SHT_RELA
            && section.sh_flags(order).into() & u64::from(elf::SHF_ALLOC) != 0
    });
    let read_by_name = [".eh_frame", ".plt", ".plt.sec", ".plt.got", ".iplt"]
        .map(|name| elf.section_by_name(name));
    let sizes =
        read_by_type.chain(relocations.clone()).map(|section| section.sh_size(order).into());
    let size = sizes
        .chain(read_by_name.iter().flatten().map(|section| section.size()))
        .fold(0, u64::saturating_add);
    ensure!(size <= MOST_TABLE_BYTES, "its tables are past the limit of 256 MiB");

    let (own, shared) = (elf.elf_symbol_table(), elf.elf_dynamic_symbol_table());
    let named = relocations
        .filter_map(|section| section.rela(order, data).ok()?)
        .flat_map(|(entries, _)| entries);
    let named = named
        .filter_map(|entry| shared.symbol(SymbolIndex(entry.r_sym(order, false) as usize)).ok());
    let symbols = own
        .iter()
        .map(|symbol| (symbol, own))
        .chain(shared.iter().chain(named).map(|symbol| (symbol, shared)));
    let mut length = 0;
    for (symbol, table) in symbols {
        // A name that has no end is searched for to the end of the table.
        length += symbol.name(order, table.strings()).map_or(MOST_NAME_BYTES / 8, <[u8]>::len);
        ensure!(
            length <= MOST_NAME_BYTES,
            "its symbols' names are damaged, or past the limit of 512 MiB"
        );
    }
    Ok(())
}
