//! Which programs get stubs that count their direct calls, and where those go.
//!
//! A stub knows both ends of its arc, so it needs no search and no call of mcount. Only calls change.
//! The functions stay whole, and every other way into them is counted by an mcount beside the stubs,
//! which is near enough to be called directly.

mod code;
mod dense;
mod divert;
mod reveal;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use code::Origin;
pub use dense::Dense;

use super::abi::{self, PAGE, STUB_BYTES, STUB_HEAD_BYTES};
use super::agent::Agent;
use crate::elf::DirectCall;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::files::Code;
use crate::target::process;
use crate::target::space::{Mapping, Space};

/// The agent's patterns for the start of the file, and for each stub.
const HEAD: &str = "arcprof_near_mcount";
const STUB: &str = "arcprof_stub";
const TOO_FAR: &str = "its stubs would be out of reach";

/// Left unmapped after the program's variables, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;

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
pub fn are_harmless(space: &Space, agent: &Agent) -> bool {
    let objects = |code: &Code| *code != agent.code && (code.meddles || code.defines_counter);
    !space.mappings().any(|mapping| objects(&mapping.code))
}

impl Stubs {
    /// `None` for a program that is better left as it is. `pid` waits for us, in its loader.
    pub fn plan(pid: u32, program: &Code, space: &Space, agent: &Agent) -> Option<Stubs> {
        if !are_harmless(space, agent)
            || !reveal::is_possible(space)
            || !(1..=abi::MOST_STUBS).contains(&program.calls().direct.len())
        {
            return None;
        }
        let text = space.mappings().find(|mapping| mapping.code == *program)?.clone();
        let end = program.segments.iter().map(|segment| segment.zeroed_end).max()?;
        let start = end.checked_next_multiple_of(PAGE as u64)?.checked_add(GUARD_BYTES)?;
        let stubs = Stubs { bias: text.runtime(ElfAddr(0))?.0, text, start };
        let last = stubs.address().0.checked_add((stubs.bytes() + PAGE) as u64)?;
        (process::threads(pid).count() == 1 && last <= process::heap_start(pid)?).then_some(stubs)
    }

    fn calls(&self) -> &[DirectCall] {
        &self.text.code.calls().direct
    }

    pub fn count(&self) -> usize {
        self.calls().len()
    }

    fn bytes(&self) -> usize {
        abi::stub_file_bytes(self.count())
    }

    pub fn address(&self) -> RuntimeAddr {
        self.runtime(ElfAddr(self.start))
    }

    fn runtime(&self, ElfAddr(address): ElfAddr) -> RuntimeAddr {
        RuntimeAddr(address.wrapping_add(self.bias))
    }

    /// The caller and the callee that the stub of this number counts.
    fn arc(&self, stub: usize) -> (RuntimeAddr, RuntimeAddr) {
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
