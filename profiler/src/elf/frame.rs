//! Finding a function's frame from its code, where the unwind tables or the registers fall short.

use std::ops::Range;

use iced_x86::Instruction;
use rustc_hash::FxHashMap;

use super::Image;
use crate::profile::ElfAddr;
use crate::x86::{self, Exits, Resume, Text, decode};

const CHUNK_BYTES: u64 = 2048;
const LONGEST_INSTRUCTION: u64 = 15;

/// A file's code, read as it is asked for.
pub(super) struct Reader<'a> {
    image: &'a Image,
    /// By first address. Each runs on far enough to hold its last instruction.
    chunks: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Reader<'a> {
    pub fn new(image: &'a Image) -> Self {
        Reader { image, chunks: FxHashMap::default() }
    }
}

impl Text for Reader<'_> {
    fn instruction_at(&mut self, address: u64) -> Option<Instruction> {
        let segment = self.image.code_around(address)?;
        let start = (address - address % CHUNK_BYTES).max(segment.start);
        let end = start.saturating_add(CHUNK_BYTES + LONGEST_INSTRUCTION).min(segment.end);
        let chunk = self.chunks.entry(start).or_insert_with(|| self.image.read(start..end));
        let instruction = decode(chunk.get((address - start) as usize..)?, address).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    fn starts_function(&self, address: u64) -> bool {
        self.image.bounds_at(address).is_some_and(|bounds| bounds.start == address)
    }

    fn is_entry(&self, address: u64) -> bool {
        let cfi = self.image.cfi();
        cfi.function_at(address).is_some_and(|function| function.addresses.start == address)
            && cfi.rule_at(ElfAddr(address)).is_some_and(|rule| rule.is_of_entry())
    }
}

impl Image {
    /// The segment of code that has this address.
    pub(super) fn code_around(&self, address: u64) -> Option<Range<u64>> {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        code.find(|segment| segment.addresses.contains(&address))
            .map(|segment| segment.addresses.clone())
    }

    /// The function at an address, if a symbol with a size or an unwind entry gives its bounds.
    pub(super) fn bounds_at(&self, address: u64) -> Option<Range<u64>> {
        match self.symbols().containing(address) {
            Some(symbol) if !symbol.guessed => Some(symbol.addresses.clone()),
            Some(_) | None => Some(self.cfi().function_at(address)?.addresses),
        }
    }

    /// Where calls enter the function that a thread is in.
    fn entry_for(&self, resume: Resume) -> Option<u64> {
        let inside = resume.address.wrapping_sub(u64::from(resume.is_after_call));
        let start = self.bounds_at(inside)?.start;
        let is_entry = match self.cfi().rule_at(ElfAddr(start)) {
            Some(rule) => rule.is_of_entry(),
            None => !self.symbols().containing(start)?.is_part(),
        };
        is_entry.then_some(start)
    }

    /// The ways to the caller that the function's code shows.
    pub fn exits(&self, resume: Resume) -> Exits {
        x86::exits(&mut Reader::new(self), resume, self.entry_for(resume))
    }

    pub fn never_returns(&self, ElfAddr(address): ElfAddr) -> bool {
        let mut reader = Reader::new(self);
        reader.instruction_at(address).is_some() && x86::never_returns(&mut reader, address)
    }

    /// How far the frame pointer is above the stack pointer.
    pub fn frame_bytes(&self, resume: Resume) -> Option<u64> {
        x86::frame_bytes(&mut Reader::new(self), self.entry_for(resume)?, resume.address)
    }
}
