//! Names for the stubs through which a file calls into others.

use std::cell::LazyCell;
use std::collections::HashMap;

use iced_x86::Mnemonic;
use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol, SymbolIndex, elf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Elf, Glibc, Image, Symbol, Symbols};
use crate::profile::ElfAddr;
use crate::x86::{decode, ends_flow, is_padding};

/// The relocations that the loader applies.
fn relocations<'a>(elf: &Elf<'a>) -> impl Iterator<Item = &'a elf::Rela64<Le>> {
    let headers = elf.elf_section_table().iter();
    let loaded = headers.filter(|header| header.sh_flags(Le) & u64::from(elf::SHF_ALLOC) != 0);
    loaded
        .filter_map(|header| header.rela(Le, elf.data()).ok()?)
        .flat_map(|(relocations, _)| relocations)
}

/// Where a file's dynamic tables have the names of glibc's.
#[derive(Default)]
pub(super) struct Links {
    /// The slots of the global offset table that will hold their addresses.
    slots: Vec<(Glibc, ElfAddr)>,
    /// The fields of the symbol table that have the addresses of those that it defines.
    exports: Vec<(Glibc, ElfAddr)>,
}

impl Links {
    fn read(elf: &Elf) -> Links {
        const VALUE_AT: usize = std::mem::offset_of!(elf::Sym64<Le>, st_value);
        let (mut links, mut known) = (Links::default(), FxHashMap::default());
        let table = elf.elf_dynamic_symbol_table();
        let start = elf.section_by_name(".dynsym").map_or(0, |section| section.address());
        for (SymbolIndex(index), symbol) in table.enumerate() {
            let name =
                symbol.name(Le, table.strings()).ok().and_then(|name| str::from_utf8(name).ok());
            let Some(name) = name.and_then(Glibc::named) else { continue };
            known.insert(index as u32, name);
            if !symbol.is_undefined(Le) {
                let field = start.wrapping_add((index * size_of_val(symbol) + VALUE_AT) as u64);
                links.exports.push((name, ElfAddr(field)));
            }
        }
        for relocation in relocations(elf) {
            if matches!(
                relocation.r_type(Le, false),
                elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT
            ) && let Some(&name) = known.get(&relocation.r_sym(Le, false))
            {
                links.slots.push((name, ElfAddr(relocation.r_offset(Le))));
            }
        }
        links
    }
}

fn places_of(wanted: Glibc, places: &[(Glibc, ElfAddr)]) -> impl Iterator<Item = ElfAddr> {
    places.iter().filter(move |(name, _)| *name == wanted).map(|&(_, place)| place)
}

impl Image {
    fn links(&self) -> &Links {
        self.links.get_or_init(|| self.with_elf(Links::read).unwrap_or_default())
    }

    pub fn slots_of(&self, symbol: Glibc) -> impl Iterator<Item = ElfAddr> {
        places_of(symbol, &self.links().slots)
    }

    /// Where its dynamic symbol table has the address of a function that it defines.
    pub fn exported_at(&self, function: Glibc) -> impl Iterator<Item = ElfAddr> {
        places_of(function, &self.links().exports)
    }

    /// Each slot that will hold an address in this file, unless another file takes over the symbol.
    pub fn own_slots(&self) -> FxHashMap<u64, u64> {
        use object::ObjectSymbolTable;
        let read = |elf: &Elf| {
            let target = |relocation: &elf::Rela64<Le>| match relocation.r_type(Le, false) {
                elf::R_X86_64_RELATIVE => Some(relocation.r_addend(Le) as u64),
                elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => {
                    let index = SymbolIndex(relocation.r_sym(Le, false) as usize);
                    let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    symbol.is_definition().then(|| symbol.address())
                }
                _ => None,
            };
            let mut slots = FxHashMap::default();
            for relocation in relocations(elf) {
                slots.extend(target(relocation).map(|to| (relocation.r_offset(Le), to)));
            }
            // A packed relocation leaves its address in the slot itself.
            let word_at = |slot| {
                let offset = self.offset_of(ElfAddr(slot))?.0 as usize;
                Some(u64::from_le_bytes(*elf.data().get(offset..)?.first_chunk()?))
            };
            for header in elf.elf_section_table().iter() {
                for slot in header.relr(Le, elf.data()).ok().flatten().into_iter().flatten() {
                    slots.extend(word_at(slot).map(|to| (slot, to)));
                }
            }
            slots
        };
        self.with_elf(read).unwrap_or_default()
    }
}

/// The function that each slot of the global offset table will hold.
fn slots(elf: &Elf, symbols: &Symbols) -> HashMap<u64, String> {
    let ifuncs = LazyCell::new(|| {
        let all = elf.symbols().chain(elf.dynamic_symbols());
        let ifuncs = all.filter(|symbol| symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC);
        FxHashSet::from_iter(ifuncs.filter_map(|symbol| symbol.name().ok()))
    });
    let named = relocations(elf).filter_map(|relocation| {
        let name = match relocation.r_type(Le, false) {
            elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => {
                use object::ObjectSymbolTable;
                let index = SymbolIndex(relocation.r_sym(Le, false) as usize);
                elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?
            }
            // An ifunc's symbol has the address of its resolver, which has a name of its own too.
            elf::R_X86_64_IRELATIVE => {
                let resolver = symbols.containing(relocation.r_addend(Le) as u64)?;
                let mut names = symbols.names_of(resolver);
                names.find(|name| ifuncs.contains(name)).unwrap_or(&resolver.name)
            }
            _ => return None,
        };
        Some((relocation.r_offset(Le), name.to_owned()))
    });
    named.collect()
}

/// The slots, and the stubs. A stub begins with the instructions that lead up to its slot, and runs to the next.
pub fn read(elf: &Elf, symbols: &Symbols) -> (HashMap<u64, String>, Vec<Symbol>) {
    let slots = slots(elf, symbols);
    let mut stubs: Vec<Symbol> = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = elf.section_by_name(name) else { continue };
        let (start, code) = (section.address(), section.data().unwrap_or_default());
        let end = start.saturating_add(code.len() as u64);
        stubs.push(Symbol::new(name, start..end));
        // A linker pads an entry after its last jump, or after the trap behind a retpoline.
        let (mut begin, mut is_between) = (start, true);
        for instruction in decode(code, start) {
            if is_between && !is_padding(&instruction) {
                (begin, is_between) = (instruction.ip(), false);
            }
            is_between |= ends_flow(&instruction);
            let reads_slot = matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Mov)
                && instruction.is_ip_rel_memory_operand();
            let target = slots.get(&instruction.ip_rel_memory_address()).filter(|_| reads_slot);
            if let Some(target) = target {
                if let Some(previous) = stubs.last_mut() {
                    previous.addresses.end = begin;
                }
                stubs.push(Symbol::new(format!("{target}@plt"), begin..end));
            }
        }
    }
    stubs.retain(|stub| !stub.addresses.is_empty());
    (slots, stubs)
}
