//! The stubs' machine code, and what each of its instructions stands for.

use std::fs::File;
use std::mem::offset_of;

use anyhow::{Context, Result};

use super::{HEAD, STUB, Stubs, TOO_FAR, offset_of};
use crate::count::inline::abi::{self, PROLOGUE_AT, STUB_BYTES, Tickets};
use crate::count::inline::agent::Agent;
use crate::count::inline::patch::{BREAKPOINT, JUMP, distance, near};
use crate::elf::{LONGEST_PROLOGUE, Opening, STUBS};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::memory::constant_file;
use crate::target::files::STUBS_FILE;
use crate::target::space::{Mapping, Space};

const _: () = assert!(PROLOGUE_AT + LONGEST_PROLOGUE + 5 == STUB_BYTES);

/// Fills in the bytes that come before `end`.
fn fill<const N: usize>(code: &mut [u8], end: u64, bytes: [u8; N]) {
    code[end as usize - N..end as usize].copy_from_slice(&bytes);
}

impl Stubs {
    /// What the agent maps. `tickets` is where each thread has those, from its thread pointer.
    pub fn file(&self, agent: &Agent, space: &Space, tickets: i32) -> Result<File> {
        let ticket = |field: usize| tickets.wrapping_add(field as i32).to_le_bytes();
        let to_key = |end| distance(end, self.start + self.bytes() as u64).context(TOO_FAR);
        let mut bytes = Vec::with_capacity(self.bytes());

        bytes.extend(agent.code_of(HEAD));
        let [ticket_at, key_at, mcount_at] = ["ticket", "key", "mcount"]
            .map(|name| agent.offset_in(HEAD, &format!("arcprof_near_{name}_at")));
        let mcount = agent.base_in(space)? + agent.address_of("mcount");
        fill(&mut bytes, ticket_at, ticket(offset_of!(Tickets, hashed)));
        fill(&mut bytes, key_at, to_key(self.start + key_at)?);
        fill(&mut bytes, mcount_at, mcount.to_le_bytes());

        let ((base, text), pattern) = (self.original()?, agent.code_of(STUB));
        let [function_at, ticket_at, key_at, counter_at] = ["function", "ticket", "key", "counter"]
            .map(|name| agent.offset_in(STUB, &format!("arcprof_stub_{name}_at")));
        for (number, call) in self.calls().iter().enumerate() {
            let Opening { prologue, resumes } = &call.callee;
            bytes.extend(pattern);
            bytes.extend(&text[(prologue.start - base) as usize..(prologue.end - base) as usize]);
            bytes.extend(near(JUMP, self.start + bytes.len() as u64, resumes.0).context(TOO_FAR)?);
            bytes.resize(offset_of(number + 1) as usize, BREAKPOINT);
            let (at, stub) =
                (self.start + offset_of(number), &mut bytes[offset_of(number) as usize..]);
            fill(stub, function_at, distance(at + function_at, prologue.start).context(TOO_FAR)?);
            fill(stub, ticket_at, ticket(offset_of!(Tickets, dense)));
            fill(stub, key_at, to_key(at + key_at)?);
            fill(stub, counter_at, (8 * number as u32).to_le_bytes());
        }
        bytes.resize(self.bytes(), BREAKPOINT);
        Ok(constant_file(STUBS_FILE, &bytes)?)
    }
}

/// The point in a function that an instruction of its stub stands for.
pub struct Origin<'a> {
    pub text: &'a Mapping,
    pub address: RuntimeAddr,
    pub is_counting: bool,
    /// How much more the stub has on the stack.
    pub pushed: u64,
}

impl<'a> Origin<'a> {
    /// `None` if `at`, which is in `mapping`, is in no stub.
    pub fn of(space: &'a Space, mapping: &Mapping, at: RuntimeAddr) -> Option<Self> {
        let stubs = Some(mapping).filter(|it| it.code.path == STUBS)?;
        let text = space.mappings().take_while(|&it| it != stubs).last()?;
        let offset = (at.0 - stubs.addresses.start).checked_sub(offset_of(0))? as usize;
        let (call, offset) =
            (text.code.calls().direct.get(offset / STUB_BYTES)?, offset % STUB_BYTES);
        let address =
            call.callee.prologue.start.checked_add(offset.saturating_sub(PROLOGUE_AT) as u64)?;
        Some(Origin {
            text,
            address: text.runtime(ElfAddr(address))?,
            is_counting: offset < PROLOGUE_AT,
            pushed: 8 * (abi::PUSHED >> offset & 1),
        })
    }
}
