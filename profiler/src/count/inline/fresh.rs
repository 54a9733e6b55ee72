//! Telling the files that a process's loader has just added from those that may be running, and so can't be patched.
//!
//! A file may also be new to us because its load could not be reported, or because the program has mapped it itself.

use anyhow::{Result, anyhow};

use crate::instrument::abi::{ALL_ARE_FRESH, MOST_STUB_FILES, NONE_IS_FRESH};
use crate::target::memory::Memory;
use crate::target::space::Mapping;

/// Which of the files that are new to us the loader has just added.
pub enum Fresh {
    All,
    /// Those that have one of these addresses.
    Holding(Vec<u64>),
    /// The loader's list can't be read.
    Unknown(anyhow::Error),
}

impl Fresh {
    /// `said` is what the agent's request says.
    pub fn read(said: u64, tid: u32) -> Fresh {
        match said {
            ALL_ARE_FRESH => Fresh::All,
            NONE_IS_FRESH => Fresh::Holding(Vec::new()),
            first => Memory::open(tid).map_or_else(Fresh::Unknown, |memory| {
                Fresh::Holding(dynamic_sections(first, &memory))
            }),
        }
    }

    /// Whether the file is known to be older than this load.
    pub fn excludes(&self, text: &Mapping) -> bool {
        let Fresh::Holding(addresses) = self else { return false };
        !text.extent().is_some_and(|file| addresses.iter().any(|address| file.contains(address)))
    }

    /// Fails unless no thread can be in this new file.
    pub fn vouch_for(&self, text: &Mapping) -> Result<()> {
        match self {
            Fresh::Unknown(why) => Err(anyhow!("{why:#}")),
            _ if self.excludes(text) => {
                Err(anyhow!("it may have been running before arcprof heard of it"))
            }
            _ => Ok(()),
        }
    }
}

/// An address in each library of the loader's list, from this `link_map` on.
fn dynamic_sections(first: u64, memory: &Memory) -> Vec<u64> {
    let read = |link_map| memory.read::<[u64; 4]>(link_map).ok();
    let list = std::iter::successors(read(first), |&[.., next]| read(next));
    list.take(MOST_STUB_FILES).map(|[_base, _name, dynamic, _next]| dynamic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::files::Files;
    use crate::target::space::Space;

    #[test]
    fn only_a_file_that_the_loaders_list_shows_to_be_new_is_vouched_for() {
        const NO_PROCESS: u32 = u32::MAX;
        let pid = std::process::id();
        let space = Space::read(pid, &Files::default()).unwrap();
        let files = Vec::from_iter(space.mappings().filter(|text| text.is_whole()).take(2));
        let link_map = [0, 0, files[1].addresses.start, 0];
        let first = std::hint::black_box(&link_map).as_ptr() as u64;
        for (said, tid, expected) in [
            (first, pid, [false, true]),
            (first, NO_PROCESS, [false, false]),
            (NONE_IS_FRESH, pid, [false, false]),
            (ALL_ARE_FRESH, pid, [true, true]),
        ] {
            let fresh = Fresh::read(said, tid);
            assert_eq!([0, 1].map(|index| fresh.vouch_for(files[index]).is_ok()), expected);
        }
    }
}
