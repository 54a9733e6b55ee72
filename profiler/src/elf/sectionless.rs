//! Section headers for a file that has none, as after `sstrip`.
//!
//! The loader needs only the segments. Those lead to the dynamic symbols, the relocations and the unwind tables, so a
//! copy of the file gets a header for each, and is then read like any other.

use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::{BaseAddresses, EhFrameHdr, Pointer};
use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader, Rela, SectionHeader};
use object::{LittleEndian as Le, U32, U64, elf, pod};
use rustc_hash::FxHashSet;

use super::Elf;
use super::limits::MOST_TABLE_BYTES;

type Header = elf::FileHeader64<Le>;
type Segment = elf::ProgramHeader64<Le>;

/// The indices that others link to. They are added first.
const DYNSTR: u32 = 1;
const DYNSYM: u32 = 2;
/// No linker writes more, and each address is looked up in all of them.
const MOST_SEGMENTS: usize = 32;

struct Section {
    name: &'static str,
    kind: u32,
    addresses: Range<u64>,
    link: u32,
    is_code: bool,
    alignment: u64,
}

impl Section {
    fn new(name: &'static str, kind: u32, start: u64, size: u64) -> Section {
        let addresses = start..start.saturating_add(size);
        Section { name, kind, addresses, link: 0, is_code: false, alignment: 1 }
    }

    fn code(name: &'static str, addresses: Range<u64>) -> Section {
        Section { addresses, is_code: true, ..Section::new(name, elf::SHT_PROGBITS, 0, 0) }
    }
}

/// The file as the loader sees it.
struct Loaded<'a> {
    file: &'a [u8],
    segments: &'a [Segment],
    dynamic: &'a [elf::Dyn64<Le>],
}

impl<'a> Loaded<'a> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments.iter().filter(move |segment| segment.p_type(Le) == kind)
    }

    fn code(&self) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags(Le) & elf::PF_X != 0)
    }

    /// Where in the file an address is, and the rest of its segment.
    fn place(&self, address: u64) -> Option<Range<usize>> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let (offset, size) = segment.file_range(Le);
            let inside =
                address.checked_sub(segment.p_vaddr(Le)).filter(|&inside| inside < size)?;
            let end = offset.checked_add(size)?.min(self.file.len() as u64);
            Some((offset + inside) as usize..end as usize)
        })
    }

    fn from(&self, address: u64) -> Option<&'a [u8]> {
        self.file.get(self.place(address)?)
    }

    fn value(&self, tag: i64) -> Option<u64> {
        let mut entries = self.dynamic.iter().take_while(|entry| entry.d_tag(Le) != elf::DT_NULL);
        entries.find(|entry| entry.d_tag(Le) == tag).map(|entry| entry.d_val(Le))
    }

    fn relocations(&self, start: i64, size: i64) -> &'a [elf::Rela64<Le>] {
        let read = || {
            let bytes = self.from(self.value(start)?)?.get(..self.value(size)? as usize)?;
            pod::slice_from_all_bytes(bytes).ok()
        };
        read().unwrap_or_default()
    }

    /// Nothing states it. GNU's hash table has only the symbols that are defined, and relocations name the others.
    fn symbol_count(&self) -> u64 {
        let table = |tag| self.from(self.value(tag)?);
        let classic =
            table(elf::DT_HASH).and_then(|bytes| HashTable::<Header>::parse(Le, bytes).ok());
        let gnu =
            table(elf::DT_GNU_HASH).and_then(|bytes| GnuHashTable::<Header>::parse(Le, bytes).ok());
        let mut count = classic.map_or(0, |table| table.symbol_table_length());
        count = count.max(gnu.and_then(|table| table.symbol_table_length(Le)).unwrap_or(0));
        let eager = self.relocations(elf::DT_RELA, elf::DT_RELASZ);
        for relocation in eager.iter().chain(self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ)) {
            count = count.max(relocation.r_sym(Le, false).saturating_add(1));
        }
        count.into()
    }

    fn dynamic_sections(&self) -> Option<Vec<Section>> {
        let segment = self.segments(elf::PT_DYNAMIC).next()?;
        let sized = |name, kind, start, size| {
            Some(Section::new(name, kind, self.value(start)?, self.value(size)?))
        };
        let symbol_bytes = self.symbol_count() * size_of::<elf::Sym64<Le>>() as u64;
        let symbols =
            Section::new(".dynsym", elf::SHT_DYNSYM, self.value(elf::DT_SYMTAB)?, symbol_bytes);
        let dynamic =
            Section::new(".dynamic", elf::SHT_DYNAMIC, segment.p_vaddr(Le), segment.p_filesz(Le));
        let mut sections = vec![
            sized(".dynstr", elf::SHT_STRTAB, elf::DT_STRTAB, elf::DT_STRSZ)?,
            Section { link: DYNSTR, ..symbols },
            Section { link: DYNSTR, ..dynamic },
        ];
        let relocations = [
            sized(".rela.dyn", elf::SHT_RELA, elf::DT_RELA, elf::DT_RELASZ),
            sized(".rela.plt", elf::SHT_RELA, elf::DT_JMPREL, elf::DT_PLTRELSZ),
        ];
        sections.extend(
            relocations.into_iter().flatten().map(|section| Section { link: DYNSYM, ..section }),
        );
        sections.extend(sized(".relr.dyn", elf::SHT_RELR, elf::DT_RELR, elf::DT_RELRSZ));
        Some(sections)
    }

    /// It ends with the last entry that the index in `PT_GNU_EH_FRAME` lists. Not every linker marks the end.
    fn eh_frame(&self) -> Option<Section> {
        let segment = self.segments(elf::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr(Le));
        let index = EhFrameHdr::new(segment.data(Le, self.file).ok()?, gimli::LittleEndian);
        let index = index.parse(&bases, 8).ok()?;
        let Pointer::Direct(start) = index.eh_frame_ptr() else { return None };
        let (table, mut last) = (index.table()?, start);
        let mut entries = table.iter(&bases);
        while let Some((_, entry)) = entries.next().ok()? {
            last = last.max(entry.direct().ok()?);
        }
        let length = u32::from_le_bytes(*self.from(last)?.first_chunk()?);
        let size = (last - start).checked_add(4 + u64::from(length))?;
        Some(Section::new(".eh_frame", elf::SHT_PROGBITS, start, size))
    }

    /// Only the PLT jumps through the slots of `DT_JMPREL`, and only its first entry pushes the GOT's second word.
    /// Every linker aligns the entries to 16 bytes.
    fn plt(&self) -> Option<Section> {
        const ENTRY: u64 = 16;
        const JUMP: [u8; 2] = [0xff, 0x25];
        const PUSH: [u8; 2] = [0xff, 0x35];
        let relocations = self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        let slots = FxHashSet::from_iter(relocations.iter().map(|entry| entry.r_offset(Le)));
        let link_map = FxHashSet::from_iter([self.value(elf::DT_PLTGOT)?.wrapping_add(8)]);
        let segment = self.code().max_by_key(|segment| segment.p_filesz(Le))?;
        let code = segment.data(Le, self.file).ok()?;
        let mut users = Vec::new();
        for (opcode, targets) in [(JUMP, &slots), (PUSH, &link_map)] {
            for at in memchr::memmem::find_iter(code, &opcode) {
                let Some(&operand) = code[at + 2..].first_chunk() else { break };
                let address = segment.p_vaddr(Le).checked_add(at as u64)?;
                let distance = 6 + i64::from(i32::from_le_bytes(operand));
                if targets.contains(&address.wrapping_add_signed(distance)) {
                    users.push(address / ENTRY * ENTRY);
                }
            }
        }
        let mut addresses = *users.iter().min()?..users.iter().max()?.checked_add(ENTRY)?;
        // With branch protection each function has two entries, and `.plt.got` lies between the two tables.
        let is_plausible = addresses.end - addresses.start
            <= 3 * ENTRY * (self.symbol_count() + slots.len() as u64);
        // GNU ld's `.plt.got` follows. Each of its entries is a jump and a two-byte `nop`.
        while let Some([0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]) = self.from(addresses.end) {
            addresses.end = addresses.end.checked_add(8)?;
        }
        is_plausible.then(|| Section::code(".plt", addresses))
    }

    fn notes(&self) -> impl Iterator<Item = Section> {
        self.segments(elf::PT_NOTE).map(|segment| {
            let mut notes = segment
                .notes(Le, self.file)
                .ok()
                .flatten()
                .into_iter()
                .flatten()
                .map_while(Result::ok);
            let name = if notes.any(|note| note.name() == elf::ELF_NOTE_GO) {
                ".note.go.buildid"
            } else {
                ".note"
            };
            let section =
                Section::new(name, elf::SHT_NOTE, segment.p_vaddr(Le), segment.p_filesz(Le));
            Section { alignment: segment.p_align(Le), ..section }
        })
    }

    fn sections(&self) -> Vec<Section> {
        let mut sections = self.dynamic_sections().unwrap_or_default();
        sections.extend(self.eh_frame());
        sections.extend(self.plt());
        sections.extend(self.notes());
        for segment in self.code() {
            let start = segment.p_vaddr(Le);
            sections
                .push(Section::code(".text", start..start.saturating_add(segment.p_filesz(Le))));
        }
        sections
    }

    /// A section that is not in the file is left empty.
    fn header(&self, section: &Section, name_offset: usize) -> elf::SectionHeader64<Le> {
        let Range { start, end } = section.addresses;
        let place = self.place(start).filter(|place| !place.is_empty()).unwrap_or_default();
        let flags = elf::SHF_ALLOC | if section.is_code { elf::SHF_EXECINSTR } else { 0 };
        elf::SectionHeader64 {
            sh_name: U32::new(Le, name_offset as u32),
            sh_type: U32::new(Le, section.kind),
            sh_flags: U64::new(Le, flags.into()),
            sh_addr: U64::new(Le, start),
            sh_offset: U64::new(Le, place.start as u64),
            sh_size: U64::new(Le, (end - start).min(place.len() as u64)),
            sh_link: U32::new(Le, section.link),
            sh_info: U32::new(Le, 0),
            sh_addralign: U64::new(Le, section.alignment),
            sh_entsize: U64::new(Le, 0),
        }
    }
}

/// Each symbol still has the index of a section that is gone. It gets that of its code, or else that of some data.
fn renumber_sections(table: &mut [u8], headers: &[elf::SectionHeader64<Le>]) {
    let symbols: &mut [elf::Sym64<Le>] = pod::slice_from_all_bytes_mut(table).unwrap_or_default();
    for symbol in symbols {
        let holds_it = |header: &elf::SectionHeader64<Le>| {
            header.sh_flags(Le) & u64::from(elf::SHF_EXECINSTR) != 0
                && symbol.st_value.get(Le).wrapping_sub(header.sh_addr(Le)) < header.sh_size(Le)
        };
        let index = headers.iter().position(holds_it).unwrap_or(DYNSTR as usize);
        if (1..elf::SHN_LORESERVE).contains(&symbol.st_shndx.get(Le)) {
            symbol.st_shndx.set(Le, index as u16);
        }
    }
}

/// A copy of the file with section headers after its end, if it has none of its own.
pub fn with_sections(elf: &Elf) -> Result<Option<Vec<u8>>> {
    let (file, segments) = (elf.data(), elf.elf_program_headers());
    if !elf.elf_section_table().is_empty() {
        return Ok(None);
    }
    ensure!(
        file.len() as u64 <= MOST_TABLE_BYTES && segments.len() <= MOST_SEGMENTS,
        "it has no section headers, and is past the limit of 256 MiB and 32 segments for such a file"
    );
    let dynamic = segments.iter().find_map(|segment| segment.dynamic(Le, file).ok()?);
    let loaded = Loaded { file, segments, dynamic: dynamic.unwrap_or_default() };

    let blank = loaded.header(&Section::new("", elf::SHT_NULL, 0, 0), 0);
    let (mut headers, mut names) = (vec![blank], vec![0]);
    for section in loaded.sections() {
        headers.push(loaded.header(&section, names.len()));
        names.extend(section.name.bytes().chain([0]));
    }
    headers.push(elf::SectionHeader64 {
        sh_type: U32::new(Le, elf::SHT_STRTAB),
        sh_offset: U64::new(Le, file.len() as u64),
        sh_size: U64::new(Le, names.len() as u64),
        ..blank
    });

    let symbols =
        headers.get(DYNSYM as usize).filter(|header| header.sh_type.get(Le) == elf::SHT_DYNSYM);
    let symbols = symbols.and_then(|header| header.file_range(Le));

    let headers_offset = (file.len() + names.len()).next_multiple_of(8);
    let mut header = *elf.elf_header();
    header.e_shoff.set(Le, headers_offset as u64);
    header.e_shentsize.set(Le, size_of_val(&blank) as u16);
    header.e_shnum.set(Le, headers.len() as u16);
    header.e_shstrndx.set(Le, headers.len() as u16 - 1);
    let padding = &[0; 8][..headers_offset - file.len() - names.len()];
    let rest = &file[size_of::<Header>()..];
    let mut copy =
        [pod::bytes_of(&header), rest, &names, padding, pod::bytes_of_slice(&headers)].concat();
    if let Some((offset, size)) = symbols {
        renumber_sections(&mut copy[offset as usize..][..size as usize], &headers);
    }
    Ok(Some(copy))
}
