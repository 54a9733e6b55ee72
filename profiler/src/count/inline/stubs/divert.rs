//! Sending a program's calls to its stubs, before its first instruction.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::{Stubs, distance, offset_of};
use crate::count::inline::abi::PAGE;
use crate::count::inline::agent::Agent;
use crate::elf::{DirectCall, STUBS};
use crate::profile::ElfAddr;
use crate::target::space::{Mapping, Space};

impl Stubs {
    /// The stubs must be in `space`. The program is whole after any part of this.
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
