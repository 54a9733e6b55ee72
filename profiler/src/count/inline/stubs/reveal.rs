//! Showing the stubs to the program's own unwinder, so that backtraces and cancellation work from a
//! signal that strikes in one.
//!
//! The stubs pass for part of the agent, which has their unwind tables. Before glibc 2.35, an unwinder
//! reads the program headers of each library. Since then it may ask `_dl_find_object` instead.

use std::mem::offset_of;

use anyhow::{Context, Result};
use object::LittleEndian;
use object::elf::{PT_GNU_EH_FRAME, PT_LOAD, PT_NULL, ProgramHeader64};

use super::{Stubs, offset_of};
use crate::count::inline::agent::Agent;
use crate::profile::RuntimeAddr;
use crate::target::memory::Memory;
use crate::target::space::{Mapping, Space};

type Header = ProgramHeader64<LittleEndian>;

/// The pointer by which libc finds the loader's `_dl_find_object`, and how far beyond its target.
fn find_object_slot(space: &Space) -> Option<(RuntimeAddr, u64)> {
    let in_glibc = |it: &Mapping| {
        let (pointer, offset) = it.code.find_object_slot()?;
        Some((it.runtime(pointer)?, offset))
    };
    space.mappings().find_map(in_glibc)
}

pub fn is_possible(space: &Space) -> bool {
    let can_ask = space.mappings().any(|it| it.code.runtime("_dl_find_object").is_some());
    !can_ask || find_object_slot(space).is_some()
}

impl Stubs {
    /// Each write is harmless without those that follow it.
    pub(super) fn reveal(&self, memory: &Memory, space: &Space, agent: &Agent) -> Result<()> {
        let (base, start, bytes) = (agent.base_in(space)?, self.address().0, self.bytes() as u64);
        let symbol = |name| base + agent.address_of(name);
        let field = |kind, offset: usize| {
            let header = agent.program_header(kind).context("the agent lacks a program header")?;
            anyhow::Ok(base + header + offset as u64)
        };
        let head = offset_of(0);
        let mut words = vec![
            (symbol("arcprof_frames_near_at") - 16, start),
            (symbol("arcprof_frames_near_at") - 8, head),
            (symbol("arcprof_frames_stubs_at") - 16, start + head),
            (symbol("arcprof_frames_stubs_at") - 8, bytes - head),
            (
                field(PT_GNU_EH_FRAME, offset_of!(Header, p_vaddr))?,
                agent.address_of("arcprof_stub_frames"),
            ),
            (field(PT_NULL, offset_of!(Header, p_vaddr))?, start.wrapping_sub(base)),
            (field(PT_NULL, offset_of!(Header, p_memsz))?, bytes),
        ];
        if let Some((pointer, offset)) = find_object_slot(space) {
            let slot = memory.read::<u64>(pointer.0)?.wrapping_add(offset);
            words.push((symbol("arcprof_loaders_find_object"), memory.read(slot)?));
            words.push((slot, symbol("arcprof_find_object")));
        }
        let writes = words.iter().map(|(address, word)| (*address, bytemuck::bytes_of(word)));
        let kind = (field(PT_NULL, offset_of!(Header, p_type))?, bytemuck::bytes_of(&PT_LOAD));
        memory.write_steps(&[writes.chain([kind]).collect()])
    }
}
