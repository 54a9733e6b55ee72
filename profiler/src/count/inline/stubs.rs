//! Sending a program's direct calls to stubs that count them, before its first instruction.
//!
//! A stub knows both ends of its arc, so it needs no search and no call of mcount. Only the operands
//! of the calls change. The functions stay whole, and every other way into them is counted by mcount.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::abi::{self, PAGE, PROLOGUE_AT, STUB_BYTES, STUB_HEAD_BYTES};
use super::agent::Agent;
use super::patch::{JUMP, near};
use crate::elf::{DirectCall, LONGEST_PROLOGUE, Opening, STUBS};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::memory::constant_file;
use crate::target::files::{Code, STUBS_FILE};
use crate::target::process;
use crate::target::space::{Mapping, Space};

/// Left unmapped after the program's variables, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;
const BREAKPOINT: u8 = 0xcc;
const _: () = assert!(PROLOGUE_AT + LONGEST_PROLOGUE + 5 == STUB_BYTES);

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

fn distance(from: u64, to: u64) -> Result<[u8; 4]> {
    Ok(i32::try_from(to.wrapping_sub(from) as i64)?.to_le_bytes())
}

/// The point in a function that an instruction of its stub stands for.
pub struct Origin {
    pub address: RuntimeAddr,
    pub is_counting: bool,
    /// How much more the stub has on the stack.
    pub pushed: u64,
}

impl Origin {
    /// `None` for an address that is in no stub.
    pub fn of(space: &Space, at: RuntimeAddr) -> Option<Origin> {
        let stubs = space.at(at).filter(|mapping| mapping.code.path == STUBS)?;
        let text = space.mappings().take_while(|&mapping| mapping != stubs).last()?;
        let offset = (at.0 - stubs.addresses.start).checked_sub(offset_of(0))? as usize;
        let (call, offset) =
            (text.code.direct_calls().get(offset / STUB_BYTES)?, offset % STUB_BYTES);
        let address =
            call.callee.prologue.start.checked_add(offset.saturating_sub(PROLOGUE_AT) as u64)?;
        Some(Origin {
            address: text.runtime(ElfAddr(address))?,
            is_counting: offset < PROLOGUE_AT,
            pushed: 8 * (abi::PUSHED >> offset & 1),
        })
    }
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
        let [function, ticket, gate, counter] =
            ["function", "ticket", "gate", "counter"].map(|name| {
                agent.address_of(&format!("arcprof_stub_{name}_at"))
                    - agent.address_of("arcprof_stub")
            });
        let mut bytes = agent.code_of("arcprof_stub_head").to_vec();
        for (number, DirectCall { callee: Opening { prologue, resumes }, .. }) in
            self.calls().iter().enumerate()
        {
            let (at, mut stub) = (self.start + offset_of(number), template.to_vec());
            for (end, operand) in [
                (function, distance(at + function, prologue.start)?),
                (ticket, tickets.to_le_bytes()),
                (gate, distance(at + gate, self.start + self.bytes() as u64)?),
                (counter, (8 * number as u32).to_le_bytes()),
            ] {
                stub[end as usize - 4..end as usize].copy_from_slice(&operand);
            }
            stub.extend(&text[(prologue.start - base) as usize..(prologue.end - base) as usize]);
            stub.extend(near(JUMP, at + stub.len() as u64, resumes.0).context("it is too large")?);
            stub.resize(STUB_BYTES, BREAKPOINT);
            bytes.extend(stub);
        }
        bytes.resize(self.bytes(), BREAKPOINT);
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

        let entry = agent.address_of("arcprof_stub_entry") - agent.address_of("arcprof_stub");
        let operand = |call: &DirectCall| (call.returns_to.0 - 4 - base) as usize;
        for (number, call) in self.calls().iter().enumerate() {
            let distance = distance(call.returns_to.0, self.start + offset_of(number) + entry)?;
            text[operand(call)..][..4].copy_from_slice(&distance);
        }
        let page = |call: &DirectCall| (call.returns_to.0 - 1) / PAGE as u64;
        for calls in self.calls().chunk_by(|one, next| page(one) == page(next)) {
            let (first, end) = (operand(&calls[0]), operand(&calls[calls.len() - 1]) + 4);
            memory.write_all_at(&text[first..end], self.runtime(ElfAddr(base + first as u64)).0)?;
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
