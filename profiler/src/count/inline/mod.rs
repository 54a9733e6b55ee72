//! The inline engine: puts the agent into a process, and reads what it counts.

mod arena;
mod attached;
mod attached_stubs;
mod copied;
mod counters;
mod fresh;
mod inject;
mod journal;
mod launched;
mod live;
mod safety;
mod segment_size;
mod shield;
mod shortcut;
mod socket;
mod spares;
mod stub_files;
mod stubs;
mod tables;
pub mod timers;
mod trampoline;
mod unwinders;

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
#[cfg(any(test, feature = "fuzzing"))]
pub use arena::Arena;
pub use attached::AttachedAgents;
pub use launched::{Launch, LaunchedAgents, Route};
pub use live::{Arrival, EntryWait, Summons};
pub use segment_size::NoRoom;
pub use shield::{Shield, Unshielded};
pub use trampoline::{check_mcount, unprobe};

use crate::elf::AGENT;
use crate::instrument::abi::Config;
use crate::instrument::agent;
use crate::sys::memory::{check_wipe_on_fork, constant_file};
use crate::target::files::{Code, Files};

/// The size of an arena. Only the pages in use take memory.
const CAPACITY: u64 = crate::instrument::abi::MOST_ARENA_BYTES;

/// The agent's file for one recording, which `files` knows for as long as its code is held.
fn open_agent(config: &Config, files: &Files) -> Result<(File, Code)> {
    // A child would count in its parent's tables.
    check_wipe_on_fork().context("it needs MADV_WIPEONFORK, which came with Linux 4.14")?;
    let file = constant_file(agent::FILE_NAME, &agent::configured(config))?;
    let code = files.open(file.try_clone()?, AGENT.into())?;
    files.alias(&format!("/memfd:{}", agent::FILE_NAME), file.metadata()?.ino(), &code);
    files.alias(AGENT, 0, &code);
    Ok((file, code))
}
