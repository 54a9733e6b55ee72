//! Refusing a file that would take minutes or gigabytes to read, as no linker's does.

use anyhow::{Result, ensure};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, Object, ObjectSection, SymbolIndex, elf};

use super::Elf;

const MOST_TABLE_BYTES: u64 = 256 << 20;
/// Names may overlap in the file, so this is no part of the former.
const MOST_NAME_BYTES: usize = 512 << 20;

pub fn check(elf: &Elf) -> Result<()> {
    let (sections, data) = (elf.elf_section_table(), elf.data());
    let read_by_type = sections.iter().filter(|it| {
        [elf::SHT_SYMTAB, elf::SHT_DYNSYM, elf::SHT_DYNAMIC, elf::SHT_NOTE]
            .contains(&it.sh_type(Le))
    });
    let relocations = sections.iter().filter(|it| {
        it.sh_type(Le) == elf::SHT_RELA && it.sh_flags(Le) & u64::from(elf::SHF_ALLOC) != 0
    });
    let read_by_name = [".eh_frame", ".plt", ".plt.sec", ".plt.got", ".iplt"]
        .map(|name| elf.section_by_name(name));
    let sizes = read_by_type.chain(relocations.clone()).map(|it| it.sh_size(Le));
    let size =
        sizes.chain(read_by_name.iter().flatten().map(|it| it.size())).fold(0, u64::saturating_add);
    ensure!(size <= MOST_TABLE_BYTES, "its tables are past the limit of 256 MiB");

    let (own, shared) = (elf.elf_symbol_table(), elf.elf_dynamic_symbol_table());
    let named =
        relocations.filter_map(|it| it.rela(Le, data).ok()?).flat_map(|(entries, _)| entries);
    let named =
        named.filter_map(|entry| shared.symbol(SymbolIndex(entry.r_sym(Le, false) as usize)).ok());
    let symbols =
        own.iter().map(|it| (it, own)).chain(shared.iter().chain(named).map(|it| (it, shared)));
    let mut length = 0;
    for (symbol, table) in symbols {
        // A name that has no end is searched for to the end of the table.
        length += symbol.name(Le, table.strings()).map_or(MOST_NAME_BYTES / 8, <[u8]>::len);
        ensure!(
            length <= MOST_NAME_BYTES,
            "its symbols' names are damaged, or past the limit of 512 MiB"
        );
    }
    Ok(())
}
