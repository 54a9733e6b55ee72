//! Sending a program's calls to its stubs, before its first instruction.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use object::LittleEndian;
use object::elf::{PT_LOAD, ProgramHeader64};

use super::socket::Question;
use crate::elf::STUBS;
use crate::instrument::abi::{Originals, PAGE, STUB_HEAD_BYTES};
use crate::instrument::agent::{self, Symbol, symbols};
use crate::instrument::lookups::find_object_pointer;
use crate::instrument::stubs::Stubs;
use crate::target::memory::Memory;
use crate::target::space::Space;

type Header = ProgramHeader64<LittleEndian>;

/// Stubs add milliseconds to a program's start, which a stream of short ones would never earn back.
pub struct StubBudget {
    began: Instant,
    given: u32,
}

impl StubBudget {
    const AT_ONCE: u32 = 64;
    const THEN_EVERY: Duration = Duration::from_millis(250);

    pub fn new() -> StubBudget {
        StubBudget { began: Instant::now(), given: 0 }
    }

    /// Whether one more program may have stubs.
    pub fn take(&mut self) -> bool {
        let earned = Self::THEN_EVERY * (self.given + 1).saturating_sub(Self::AT_ONCE);
        let is_due = earned <= self.began.elapsed();
        self.given += u32::from(is_due);
        is_due
    }
}

/// The stubs must be in `space`. The program is whole after any part of this.
pub fn divert(stubs: &Stubs, question: &Question, memory: &Memory, space: &Space) -> Result<()> {
    let is_mapped = space.at(stubs.address()).is_some_and(|it| it.code.path == STUBS);
    let (base, original, text) = stubs.diverted_text()?;
    let mut live = vec![0; text.len()];
    memory.read_into(base.0, &mut live)?;
    // Someone's breakpoint in a prologue would be passed by.
    ensure!(is_mapped && live == original, "its code is not as expected");
    let (words, mut start) = (reveal(stubs, memory, space)?, 0);
    let mut writes = Vec::from_iter(words.iter().map(|(address, bytes)| (*address, &bytes[..])));
    while start < text.len() {
        let at = base.0 + start as u64;
        let page = start..text.len().min(start + PAGE - at as usize % PAGE);
        start = page.end;
        if text[page.clone()] != live[page.clone()] {
            writes.push((at, &text[page]));
        }
    }
    question.write(memory, &writes)
}

/// The writes that show the stubs to the program's own unwinder, as part of the agent, which has their unwind tables.
/// Before glibc 2.35 an unwinder reads each library's program headers, and since then it may ask
/// `_dl_find_object`. Each write is harmless without those that follow it.
fn reveal(stubs: &Stubs, memory: &Memory, space: &Space) -> Result<Vec<(u64, Vec<u8>)>> {
    let (base, start, bytes) = (agent::base_in(space)?, stubs.address().0, stubs.bytes() as u64);
    let at = |symbol: Symbol| base + symbol.address;
    let field = |header, offset: usize| at(header) + offset as u64;
    let head = STUB_HEAD_BYTES as u64;
    let mut words = vec![
        (at(symbols::FRAMES_NEAR_AT) - 16, start),
        (at(symbols::FRAMES_NEAR_AT) - 8, head),
        (at(symbols::FRAMES_STUBS_AT) - 16, start + head),
        (at(symbols::FRAMES_STUBS_AT) - 8, bytes - head),
        (field(symbols::UNWIND_HEADER, offset_of!(Header, p_vaddr)), symbols::STUB_FRAMES.address),
        (field(symbols::SPARE_HEADER, offset_of!(Header, p_vaddr)), start.wrapping_sub(base)),
        (field(symbols::SPARE_HEADER, offset_of!(Header, p_memsz)), bytes),
    ];
    let read = |address| memory.read::<u64>(address).ok();
    if let Some(pointer) = space.mappings().find_map(|it| find_object_pointer(it, read)) {
        let original = field(symbols::ORIGINALS, offset_of!(Originals, lookups));
        words.push((original, memory.read(pointer.address)?));
        words.push((pointer.address, at(symbols::FIND_OBJECT)));
    }
    let writes = words.into_iter().map(|(address, word)| (address, word.to_le_bytes().into()));
    let kind = field(symbols::SPARE_HEADER, offset_of!(Header, p_type));
    Ok(writes.chain([(kind, PT_LOAD.to_le_bytes().into())]).collect())
}
