//! Which programs get stubs that count their direct calls, and where those go.
//!
//! A stub knows both ends of its arc, so it needs no search and no call of mcount. Only calls change.
//! The functions stay whole, and every other way into them is counted by an mcount beside the stubs,
//! which is near enough to be called directly.

mod code;

use anyhow::{Context, Result, ensure};
pub use code::Origin;

use super::abi::{self, PAGE, STUB_BYTES, STUB_HEAD_BYTES};
use crate::elf::{AGENT, DirectCall};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::files::Code;
use crate::target::space::{Mapping, Space};

const TOO_FAR: &str = "its stubs would be out of reach";

/// Left unmapped after the program's variables, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;

/// Where a program's stubs go: in the gap before its heap, where the kernel puts nothing unasked.
#[derive(Clone)]
pub struct Stubs {
    text: Mapping,
    bias: u64,
    /// As if it had been linked there.
    start: u64,
}

/// Where the stub of this number is, among all of them.
fn offset_of(stub: usize) -> u64 {
    (STUB_HEAD_BYTES + stub * STUB_BYTES) as u64
}

/// Whether none of the process's files could be upset by stubs, or would have counted their calls.
pub fn are_harmless(space: &Space) -> bool {
    let objects = |code: &Code| {
        code.path != AGENT && (code.meddles || code.defines_counter || code.drives_profiler())
    };
    !space.mappings().any(|mapping| objects(&mapping.code))
}

impl Stubs {
    /// Fails for a program that is better left as it is.
    pub fn plan(program: &Code, space: &Space, heap_start: u64) -> Result<Stubs> {
        ensure!(are_harmless(space), "one of its files could be upset by stubs");
        let can_ask = space.mappings().any(|it| it.code.runtime("_dl_find_object").is_some());
        let is_known = space.mappings().any(|it| it.code.find_object_slot().is_some());
        ensure!(!can_ask || is_known, "its unwinder would not find stubs");
        let count = program.calls().direct.len();
        ensure!((1..=abi::MOST_STUBS).contains(&count), "it has {count} calls to divert");
        Stubs::place(program, space, heap_start).context("it has no gap before its heap")
    }

    fn place(program: &Code, space: &Space, heap_start: u64) -> Option<Stubs> {
        let text = space.mappings().find(|mapping| mapping.code == *program)?.clone();
        let end = program.segments.iter().map(|segment| segment.zeroed_end).max()?;
        let start = end.checked_next_multiple_of(PAGE as u64)?.checked_add(GUARD_BYTES)?;
        let stubs = Stubs { bias: text.runtime(ElfAddr(0))?.0, text, start };
        let last = stubs.address().0.checked_add((stubs.bytes() + PAGE) as u64)?;
        (last <= heap_start).then_some(stubs)
    }

    fn calls(&self) -> &[DirectCall] {
        &self.text.code.calls().direct
    }

    pub fn count(&self) -> usize {
        self.calls().len()
    }

    pub fn bytes(&self) -> usize {
        abi::stub_file_bytes(self.count())
    }

    pub fn address(&self) -> RuntimeAddr {
        self.runtime(ElfAddr(self.start))
    }

    fn runtime(&self, ElfAddr(address): ElfAddr) -> RuntimeAddr {
        RuntimeAddr(address.wrapping_add(self.bias))
    }

    /// The caller and the callee that the stub of this number counts.
    pub fn arc(&self, stub: usize) -> (RuntimeAddr, RuntimeAddr) {
        let call = &self.calls()[stub];
        (self.runtime(call.returns_to), self.runtime(call.callee.resumes))
    }

    /// The start of the program's code, and that code as its file has it.
    fn original(&self) -> Result<(u64, Vec<u8>)> {
        let text = self.text.code.text().context("it has no code")?;
        let bytes = self.text.code.read(text.clone());
        ensure!(bytes.len() as u64 == text.end - text.start, "its file has changed");
        Ok((text.start, bytes))
    }
}
