//! The stubs' machine code, and what each of its instructions stands for.

use std::fs::File;

use anyhow::{Context, Result};

use super::{Stubs, distance, offset_of};
use crate::count::inline::abi::{self, PROLOGUE_AT, STUB_BYTES};
use crate::count::inline::agent::Agent;
use crate::count::inline::patch::{JUMP, near};
use crate::elf::{LONGEST_PROLOGUE, Opening, STUBS};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::memory::constant_file;
use crate::target::files::STUBS_FILE;
use crate::target::space::Space;

const BREAKPOINT: u8 = 0xcc;
const _: () = assert!(PROLOGUE_AT + LONGEST_PROLOGUE + 5 == STUB_BYTES);

impl Stubs {
    /// What the agent maps. `tickets` is where each thread has its ticket, from its thread pointer.
    pub fn file(&self, agent: &Agent, tickets: i32) -> Result<File> {
        let ((base, text), template) = (self.original()?, agent.code_of("arcprof_stub"));
        let [function, ticket, gate, counter] =
            ["function", "ticket", "gate", "counter"].map(|name| {
                agent.address_of(&format!("arcprof_stub_{name}_at"))
                    - agent.address_of("arcprof_stub")
            });
        let mut bytes = agent.code_of("arcprof_stub_head").to_vec();
        for (number, call) in self.calls().iter().enumerate() {
            let Opening { prologue, resumes } = &call.callee;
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
