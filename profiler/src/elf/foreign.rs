//! Files for any machine. Their symbols and debug information can be read, but not their code.

use std::fs::File;

use anyhow::{Context, Result, bail};
use object::{
    Architecture, Endian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionFlags,
    SegmentFlags, SymbolKind, elf,
};

use super::{Image, Segment, Stamp, is_counter, limits};
use crate::profile::FileOffset;
use crate::sys::memory::with_contents;

/// What `-pg` makes a function call on other machines, besides the names of x86_64.
const OTHER_COUNTERS: [&str; 2] = ["__gnu_mcount_nc", "__mcount"];

/// A machine other than x86_64.
#[derive(Clone, Copy, PartialEq)]
pub struct Foreign {
    pub architecture: Architecture,
    pub is_64: bool,
    pub is_big_endian: bool,
}

impl Foreign {
    fn of(elf: &object::File) -> Option<Foreign> {
        let (architecture, is_big_endian) = (elf.architecture(), !elf.is_little_endian());
        (architecture != Architecture::X86_64).then(|| Foreign {
            architecture,
            is_64: elf.is_64(),
            is_big_endian,
        })
    }
}

/// An ELF file of any width and byte order, whose tables are within the limits.
pub fn parse_any(bytes: &[u8]) -> Result<object::File<'_>> {
    object::FileKind::parse(bytes).ok().context("it is not an ELF file")?;
    let file = object::File::parse(bytes).context("it is a damaged ELF file")?;
    match &file {
        object::File::Elf32(elf) => limits::check(elf)?,
        object::File::Elf64(elf) => limits::check(elf)?,
        _ => bail!("it is not an ELF file"),
    }
    Ok(file)
}

/// Whether a section is code. A debug file says so too, although it leaves the code out.
pub fn is_code(section: &object::Section) -> bool {
    let executable = u64::from(elf::SHF_EXECINSTR);
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & executable != 0)
}

/// Where a symbol's code begins, if its value is a descriptor of that, as on 64-bit PowerPC.
pub fn described_code(file: &object::File, symbol: &object::Symbol) -> Option<u64> {
    if file.architecture() != Architecture::PowerPc64 {
        return None;
    }
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    if section.name() != Ok(".opd") {
        return None;
    }
    let descriptor = section.data_range(symbol.address(), 8).ok()??;
    Some(file.endianness().read_u64(descriptor.try_into().ok()?))
}

/// A symbol's address, without the bit that marks Thumb's and MIPS16's functions.
pub fn code_address(file: &object::File, symbol: &object::Symbol) -> u64 {
    let has_mark = symbol.kind() == SymbolKind::Text
        && matches!(
            file.architecture(),
            Architecture::Arm
                | Architecture::Mips
                | Architecture::Mips64
                | Architecture::Mips64_N32
        );
    described_code(file, symbol).unwrap_or(symbol.address() & !u64::from(has_mark))
}

fn segment(segment: object::Segment) -> Segment {
    let flags = if let SegmentFlags::Elf { p_flags } = segment.flags() { p_flags } else { 0 };
    let (start, (offset, length)) = (segment.address(), segment.file_range());
    Segment {
        addresses: start..start.saturating_add(length),
        offset: FileOffset(offset),
        zeroed_end: start.saturating_add(segment.size()),
        executable: flags & elf::PF_X != 0,
        writable: flags & elf::PF_W != 0,
    }
}

impl Image {
    /// Like [`Image::open`], for a file that is only to give names, and may be for any machine or
    /// have no code at all.
    pub fn open_for_names(file: File, path: String) -> Result<Image> {
        let stamp = Stamp::of(&file.metadata()?);
        let read = |bytes: &[u8]| {
            let elf = parse_any(bytes)?;
            let foreign = Foreign::of(&elf);
            let has_code =
                elf.sections().any(|section| is_code(&section) && section.file_range().is_some());
            if foreign.is_none() && (has_code || elf.sections().next().is_none()) {
                return anyhow::Ok(None);
            }
            let is_counter = |name: &str| is_counter(name) || OTHER_COUNTERS.contains(&name);
            let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
            Ok(Some(Image {
                build_id: super::build_id(&elf),
                segments: elf.segments().map(segment).collect(),
                instrumented: symbols.any(|symbol| symbol.name().is_ok_and(is_counter)),
                foreign,
                ..Image::default()
            }))
        };
        match with_contents(&file, read)?? {
            Some(image) => Ok(Image { path, stamp, file: Some(file), ..image }),
            None => Image::open(file, path),
        }
    }

    /// Stands for a file that [`Image::open`] has refused, and tells whether that was for its machine.
    pub fn refused(file: Option<File>, path: String) -> Image {
        let foreign = file.and_then(|file| {
            with_contents(&file, |contents| Foreign::of(&object::File::parse(contents).ok()?))
                .ok()?
        });
        Image { foreign, ..Image::missing(path) }
    }

    /// Lends its file, whatever machine that is for.
    pub fn with_any_elf<T>(&self, read: impl FnOnce(&object::File) -> T) -> Option<T> {
        self.with_tables(|bytes| object::File::parse(bytes).ok().map(|elf| read(&elf)))?
    }
}
