//! Telling the files that a process's loader has just added from those that may be running, and so can't be patched.
//!
//! A file may also be new to us because its load could not be reported, or because the program has mapped it itself.

use crate::instrument::abi::{ALL_ARE_FRESH, MOST_STUB_FILES, NONE_IS_FRESH};
use crate::target::memory::Memory;
use crate::target::space::Mapping;

/// Those of these files that may be running. `fresh` is what the agent's request says.
pub fn others(added: &[Mapping], fresh: u64, tid: u32) -> Vec<Mapping> {
    let addresses = match fresh {
        ALL_ARE_FRESH => return Vec::new(),
        NONE_IS_FRESH => Vec::new(),
        first => {
            // We can then write nothing either, and the agent patches only glibc.
            let Ok(memory) = Memory::open(tid) else { return Vec::new() };
            dynamic_sections(first, &memory)
        }
    };
    let is_fresh = |text: &Mapping| {
        text.extent().is_some_and(|file| addresses.iter().any(|address| file.contains(address)))
    };
    added.iter().filter(|text| !is_fresh(text)).cloned().collect()
}

/// An address in each library of the loader's list, from this `link_map` on.
fn dynamic_sections(first: u64, memory: &Memory) -> Vec<u64> {
    let read = |link_map| memory.read::<[u64; 4]>(link_map).ok();
    let list = std::iter::successors(read(first), |&[.., next]| read(next));
    list.take(MOST_STUB_FILES).map(|[_base, _name, dynamic, _next]| dynamic).collect()
}
