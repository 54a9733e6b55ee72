//! Sending a program's direct calls to stubs that count them, before its first instruction.
//!
//! A stub knows both ends of its arc, so it needs no search and no call of mcount. Only the operands
//! of the calls change. The functions stay whole, and every other way into them is counted by mcount.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::abi::{self, PAGE, PROLOGUE_ROOM, STUB_BYTES, STUB_HEAD_BYTES};
use super::agent::Agent;
use crate::elf::{DirectCall, STUBS};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::memory::constant_file;
use crate::target::files::{Code, STUBS_FILE};
use crate::target::process;
use crate::target::space::{Mapping, Space};

/// Left unmapped after the program's variables, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;

/// Stubs add milliseconds to a program's start, which a stream of short ones would never earn back.
pub struct Ration {
    began: Instant,
    given: u32,
}

impl Ration {
    const AT_ONCE: u32 = 64;
    const THEN_EVERY: Duration = Duration::from_millis(250);

    pub fn new() -> Ration {
        Ration { began: Instant::now(), given: 0 }
    }

    /// Whether one more program may have stubs.
    pub fn take(&mut self) -> bool {
        let earned = Self::THEN_EVERY * (self.given + 1).saturating_sub(Self::AT_ONCE);
        let is_due = earned <= self.began.elapsed();
        self.given += u32::from(is_due);
        is_due
    }
}

/// Where a program's stubs go: in the gap before its heap, which nothing else can use.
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

/// How much of its stub comes before the call's copy of the prologue.
fn padding(call: &DirectCall) -> Option<usize> {
    PROLOGUE_ROOM.checked_sub((call.callee.prologue.end - call.callee.prologue.start) as usize)
}

fn distance(from: u64, to: u64) -> Result<[u8; 4]> {
    Ok(i32::try_from(to.wrapping_sub(from) as i64)?.to_le_bytes())
}

/// The instruction that one in a stub stands for, and whether it does the counting.
pub fn origin(space: &Space, stubs: &Mapping, at: RuntimeAddr) -> Option<(RuntimeAddr, bool)> {
    let text = space.mappings().take_while(|&mapping| mapping != stubs).last()?;
    let offset = (at.0 - stubs.addresses.start).checked_sub(offset_of(0))? as usize;
    let site = text.code.direct_calls().get(offset / STUB_BYTES)?.callee.prologue.end;
    let ahead = PROLOGUE_ROOM.saturating_sub(offset % STUB_BYTES) as u64;
    Some((text.runtime(ElfAddr(site.checked_sub(ahead)?))?, ahead == 0))
}

impl Stubs {
    /// `None` for a program that is better left as it is. `pid` waits for us, in its loader.
    pub fn plan(pid: u32, program: &Code, space: &Space, agent: &Agent) -> Option<Stubs> {
        let objects = |it: &Mapping| it.code.meddles || it.code.defines_counter;
        if space.mappings().any(|it| it.code != agent.code && objects(it))
            || space.mappings().all(|it| it.code.find_object_slot().is_none())
            || !(1..=abi::MOST_STUBS).contains(&program.direct_calls().len())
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
        self.text.code.direct_calls()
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

    /// What the agent maps. `tickets` is where each thread has its ticket, from its thread pointer.
    pub fn file(&self, agent: &Agent, tickets: i32) -> Result<File> {
        let ((base, text), template) = (self.original()?, agent.code_of("arcprof_stub"));
        let label = |name| agent.address_of(name) - agent.address_of("arcprof_stub");
        let [tls, gate, miss, counter, resume] = [
            "arcprof_stub_tls",
            "arcprof_stub_gate",
            "arcprof_stub_miss",
            "arcprof_stub_counter",
            "arcprof_stub_resume",
        ]
        .map(label);
        let mut bytes = agent.code_of("arcprof_stub_head").to_vec();
        bytes.extend(template.repeat(self.count()));
        bytes.resize(self.bytes(), 0);
        for (number, call) in self.calls().iter().enumerate() {
            let Some(padding) = padding(call) else { continue };
            let (prologue, at) = (&call.callee.prologue, self.start + offset_of(number));
            let stub = &mut bytes[offset_of(number) as usize..];
            stub[padding..PROLOGUE_ROOM].copy_from_slice(
                &text[(prologue.start - base) as usize..(prologue.end - base) as usize],
            );
            for (end, operand) in [
                (tls, tickets.to_le_bytes()),
                (gate, distance(at + gate, self.start + self.bytes() as u64)?),
                (miss, distance(at + miss, prologue.end)?),
                (counter, (abi::dense_bytes(number) as u32).to_le_bytes()),
                (resume, distance(at + resume, call.callee.resumes.0)?),
            ] {
                stub[end as usize - 4..end as usize].copy_from_slice(&operand);
            }
        }
        Ok(constant_file(STUBS_FILE, &bytes)?)
    }

    /// Sends the calls to the stubs, which must be in `space`. The program is whole after any part
    /// of this.
    pub fn divert(&self, memory: &File, space: &Space, agent: &Agent) -> Result<()> {
        let is_mapped = space.at(self.address()).is_some_and(|it| it.code.path == STUBS);
        let (base, mut text) = self.original()?;
        let mut live = vec![0; text.len()];
        memory.read_exact_at(&mut live, self.runtime(ElfAddr(base)).0)?;
        // Someone's breakpoint in a prologue would be passed by.
        ensure!(is_mapped && live == text, "its code is not as expected");
        reveal_to_unwinders(memory, space, agent)?;

        let mut operands = Vec::new();
        for (number, call) in self.calls().iter().enumerate() {
            let end = call.returns_to.0;
            // If we are killed, a write can stop between two pages.
            let is_in_one_page = !(1..4).contains(&(end % PAGE as u64));
            if let Some(padding) = padding(call).filter(|_| is_in_one_page) {
                let (at, stub) = ((end - 4 - base) as usize, self.start + offset_of(number));
                text[at..at + 4].copy_from_slice(&distance(end, stub + padding as u64)?);
                operands.push(end - 4);
            }
        }
        for page in operands.chunk_by(|one, next| one / PAGE as u64 == next / PAGE as u64) {
            let (first, end) = (page[0], page[page.len() - 1] + 4);
            let changed = &text[(first - base) as usize..(end - base) as usize];
            memory.write_all_at(changed, self.runtime(ElfAddr(first)).0)?;
        }
        Ok(())
    }
}

/// Has glibc ask the agent which unwind tables an address has.
fn reveal_to_unwinders(memory: &File, space: &Space, agent: &Agent) -> Result<()> {
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    };
    let in_glibc = |it: &Mapping| {
        let (pointer, offset) = it.code.find_object_slot()?;
        Some((it.runtime(pointer)?, offset))
    };
    let (pointer, offset) = space.mappings().find_map(in_glibc).context("it has no glibc")?;
    let (slot, base) = (word(pointer.0)?.wrapping_add(offset), agent.base_in(space)?);
    let [saved, hook] = ["arcprof_loaders_find_object", "arcprof_find_object"]
        .map(|name| base + agent.address_of(name));
    memory.write_all_at(&word(slot)?.to_le_bytes(), saved)?;
    Ok(memory.write_all_at(&hook.to_le_bytes(), slot)?)
}
