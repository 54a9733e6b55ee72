//! Sending a running process's calls of mcount straight to the agent, round glibc's register saves.
//!
//! Both ways end in the same counter, so it does not matter when a thread sees a slot change.

use crate::elf::{AGENT, Glibc};
use crate::instrument::agent::symbols;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::memory::Memory;
use crate::target::running::Running;
use crate::target::space::Mapping;

/// The program and the libraries that it needs. Another could be unloaded just before we wrote to it.
pub fn permanent(process: &Running) -> Vec<&Mapping> {
    let mut found =
        Vec::from_iter(process.space.mappings().filter(|mapping| mapping.code == process.program));
    let mut next = 0;
    while let Some(needed) = found.get(next).map(|mapping| &mapping.code.needed) {
        let is_needed =
            |mapping: &&Mapping| needed.iter().any(|name| mapping.code.answers_to(name));
        let more = Vec::from_iter(
            process.space.mappings().filter(is_needed).filter(|mapping| !found.contains(mapping)),
        );
        found.extend(more);
        next += 1;
    }
    found
}

/// The writes to the global offset tables that lead them to the agent at this address, or with `None`
/// back to glibc.
pub fn writes(
    process: &Running,
    glibc: &Mapping,
    memory: &Memory,
    agent: Option<u64>,
) -> Vec<(u64, [u8; 8])> {
    let mut writes = Vec::new();
    let is_agent = |address| {
        process.space.at(RuntimeAddr(address)).is_some_and(|mapping| mapping.code.path == AGENT)
    };
    for file in permanent(process).into_iter().filter(|mapping| mapping.code.instrumented) {
        for (name, ours) in [
            (Glibc::Mcount, symbols::MCOUNT),
            (Glibc::McountAlias, symbols::MCOUNT),
            (Glibc::Fentry, symbols::FENTRY),
        ] {
            let Some(RuntimeAddr(theirs)) = glibc
                .code
                .runtime(name)
                .and_then(|function| glibc.runtime(ElfAddr(function.start)))
            else {
                continue;
            };
            for RuntimeAddr(slot) in file.code.slots_of(name).filter_map(|slot| file.runtime(slot))
            {
                let target = match (memory.read(slot), agent) {
                    (Ok(now), Some(agent)) if now == theirs => agent + ours.address,
                    (Ok(now), None) if is_agent(now) => theirs,
                    _ => continue,
                };
                writes.push((slot, target.to_le_bytes()));
            }
        }
    }
    writes
}
