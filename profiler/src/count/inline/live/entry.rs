//! Having a new program wait for its stubs, in `entry.s`, once its loader has finished.
//!
//! The loader's entry point calls `_dl_start` before it pushes anything, so that return address is the word below
//! the process's first stack pointer. Changing it changes no code that the program has.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::instrument::agent::symbols::{ENTRY_WAIT, ENTRY_WAIT_CODE, ENTRY_WAIT_RETURN};
use crate::instrument::live_abi::{ENTRY_ROUND_NS, ENTRY_ROUNDS};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::OrLog;
use crate::target::memory::Memory;
use crate::target::process::{self, Status};
use crate::target::running::Running;
use crate::target::space::Mapping;

/// The process waits for at least this long.
const PATIENCE: Duration = Duration::from_nanos(ENTRY_ROUNDS * ENTRY_ROUND_NS);
/// Bells have the end of the same unused bytes.
const LEFT_FREE: u64 = 256;
const GO_ON: u64 = 1;

/// Dropping this lets the process go on.
pub struct EntryWait {
    memory: Memory,
    /// Of the copy, whose first word is the order.
    address: u64,
    /// Where the return address is.
    slot: u64,
    began: Instant,
}

/// The first unused bytes after a file's code, if there are enough.
fn room_after(text: &Mapping) -> Option<u64> {
    let used = text.runtime(ElfAddr(text.code.main_code()?.addresses.end))?.0.next_multiple_of(8);
    (text.slack(ENTRY_WAIT.size + LEFT_FREE)? >= used).then_some(used)
}

impl EntryWait {
    /// For a process that is held inside its loader.
    pub fn place(process: &Running) -> Result<EntryWait> {
        let status = Status::of(process.tid)?;
        ensure!(status.number("Seccomp") == 0, "a seccomp filter might kill it for the wait");
        ensure!(status.number("TracerPid") == 0, "it is being traced");
        let (memory, space) = (Memory::open(process.tid)?, &process.space);
        let stat = process::Stat::of(process.pid);
        let slot = stat.and_then(|stat| stat.first_stack_pointer()?.checked_sub(8));
        let slot = slot.context("it has ended")?;
        let back: u64 = memory.read(slot)?;
        let loader = space.at(RuntimeAddr(back)).filter(|text| text.code.is_loader());
        let is_first_call =
            |text: &Mapping| text.code.is_first_return(text.place(RuntimeAddr(back)).address);
        ensure!(loader.is_some_and(is_first_call), "its loader does not start as glibc's does");
        let own = space.mappings().filter(|text| text.code == process.program);
        let address = loader.into_iter().chain(own).find_map(room_after);
        let address = address.context("it has no room for the wait")?;

        let mut bytes = ENTRY_WAIT.bytes().to_vec();
        bytes[ENTRY_WAIT_RETURN.offset_in(ENTRY_WAIT) as usize..][..8]
            .copy_from_slice(&back.to_le_bytes());
        memory.write(address, &bytes)?;
        let wait = EntryWait { memory, address, slot, began: Instant::now() };
        // That write can have taken a while, and the gate does not hold the process for ever.
        ensure!(wait.memory.read::<u64>(slot)? == back, "its loader has gone on");
        wait.memory.write(slot, &wait.start().to_le_bytes())?;
        Ok(wait)
    }

    fn start(&self) -> u64 {
        self.address + ENTRY_WAIT_CODE.offset_in(ENTRY_WAIT)
    }

    /// Whether its loader has finished. Fails if it has ended.
    pub fn has_arrived(&self) -> Result<bool> {
        Ok(self.memory.read::<u64>(self.slot)? != self.start())
    }

    /// Whether it may have gone on by itself.
    pub fn is_overdue(&self) -> bool {
        self.began.elapsed() >= PATIENCE
    }

    /// Has it call a function that keeps every register, until it is let go.
    pub fn call(&self, function: u64) -> Result<()> {
        self.order(function)
    }

    /// The word is data, and aligned, so the process reads either all of the old one or all of the new.
    fn order(&self, word: u64) -> Result<()> {
        self.memory.write(self.address, &word.to_le_bytes())
    }
}

impl Drop for EntryWait {
    fn drop(&mut self) {
        self.order(GO_ON).or_log("let a new program go on");
    }
}
