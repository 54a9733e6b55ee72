//! Sending a program's calls to its stubs, before its first instruction.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::{STUB, Stubs, TOO_FAR, offset_of};
use crate::count::inline::abi::PAGE;
use crate::count::inline::agent::Agent;
use crate::count::inline::patch::{CALL, near};
use crate::elf::STUBS;
use crate::profile::ElfAddr;
use crate::target::memory::Memory;
use crate::target::space::Space;

/// `addr32`, with which linkers too pad a call that they have made direct.
const IDLE_PREFIX: u8 = 0x67;

impl Stubs {
    /// The stubs must be in `space`. The program is whole after any part of this.
    pub fn divert(&self, memory: &Memory, space: &Space, agent: &Agent) -> Result<()> {
        let is_mapped = space.at(self.address()).is_some_and(|it| it.code.path == STUBS);
        let (base, mut text) = self.original()?;
        let mut live = vec![0; text.len()];
        memory.read_into(self.runtime(ElfAddr(base)).0, &mut live)?;
        // Someone's breakpoint in a prologue would be passed by.
        ensure!(is_mapped && live == text, "its code is not as expected");
        self.reveal(memory, space, agent)?;

        let entry = agent.offset_in(STUB, "arcprof_stub_entry");
        let direct = self.calls().iter().enumerate().map(|(number, call)| {
            (call.returns_to.0 - 5..call.returns_to.0, offset_of(number) + entry)
        });
        // The near mcount is at the start of the file.
        let of_mcount = self.text.code.calls().of_mcount.iter().map(|it| (it.clone(), 0));
        for (Range { start, end }, to) in direct.chain(of_mcount) {
            let call = &mut text[(start - base) as usize..(end - base) as usize];
            let (padding, call) = call.split_at_mut(call.len() - 5);
            padding.fill(IDLE_PREFIX);
            call.copy_from_slice(&near(CALL, end - 5, self.start + to).context(TOO_FAR)?);
        }

        let (mut start, mut pages) = (0, Vec::new());
        while start < text.len() {
            let at = self.runtime(ElfAddr(base + start as u64)).0;
            let page = start..text.len().min(start + PAGE - at as usize % PAGE);
            start = page.end;
            if text[page.clone()] != live[page.clone()] {
                pages.push((at, &text[page]));
            }
        }
        memory.write_steps(&[pages])
    }
}
