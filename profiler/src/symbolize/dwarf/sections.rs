//! The DWARF sections of one ELF file.

use std::borrow::Cow;
use std::fs::File;

use anyhow::{Result, ensure};
use gimli::{EndianReader, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use crate::sys::shared_bytes::SharedBytes;

pub type Reader = EndianReader<RunTimeEndian, SharedBytes>;

/// No compressed section grows by more than this factor, unless it is made to exhaust memory.
const MOST_GROWTH: u64 = 200;
/// Names and lines need none of these, which are among the largest.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub struct Sections<'a> {
    pub elf: object::File<'a>,
    whole: &'a SharedBytes,
}

/// Lends the sections of a file. The readers that are made from them keep it mapped.
pub fn with_sections<T>(file: &File, read: impl FnOnce(&Sections) -> Result<T>) -> Result<T> {
    Sections::of(&SharedBytes::map(file)?).and_then(|sections| read(&sections))
}

impl<'a> Sections<'a> {
    pub fn of(whole: &'a SharedBytes) -> Result<Self> {
        Ok(Sections { elf: object::File::parse(&**whole)?, whole })
    }

    fn reader(&self, bytes: SharedBytes) -> Reader {
        let is_little = self.elf.is_little_endian();
        Reader::new(bytes, if is_little { RunTimeEndian::Little } else { RunTimeEndian::Big })
    }

    pub fn empty(&self) -> Reader {
        self.reader(self.whole.clone()).range(0..0)
    }

    pub fn read(&self, section: &object::Section) -> Result<Reader> {
        let (place, packed) = (section.compressed_file_range()?, section.compressed_data()?);
        let most = (packed.data.len() as u64).saturating_mul(MOST_GROWTH).max(1 << 20);
        ensure!(packed.uncompressed_size <= most, "a compressed section claims an absurd size");
        Ok(match packed.decompress()? {
            Cow::Owned(bytes) => self.reader(SharedBytes::own(bytes)),
            Cow::Borrowed([]) => self.empty(),
            Cow::Borrowed(bytes) => {
                let start = place.offset as usize;
                self.reader(self.whole.clone()).range(start..start + bytes.len())
            }
        })
    }

    /// An empty one if the file has none.
    pub fn named(&self, name: &str) -> Result<Reader> {
        self.elf
            .section_by_name(name)
            .map_or_else(|| Ok(self.empty()), |section| self.read(&section))
    }

    pub fn get(&self, id: SectionId) -> Result<Reader> {
        if UNUSED.contains(&id) { Ok(self.empty()) } else { self.named(id.name()) }
    }

    /// As a `.dwo` or a `.dwp` file has it.
    pub fn get_split(&self, id: SectionId) -> Result<Reader> {
        id.dwo_name().map_or_else(|| Ok(self.empty()), |name| self.named(name))
    }
}
