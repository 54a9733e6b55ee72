//! Finding the system calls that can make a thread or a process, take `%gs` from the stubs, or make code
//! writable.

use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::opening::is_in_one_page;
use super::survey::Text;
use crate::elf::{Glibc, Segment};
use crate::instrument::abi::{ARCH_PRCTL, CLONE, CLONE3, FORK, MPROTECT, VFORK};
use crate::instrument::thunks;
use crate::x86::JUMP_BYTES;

const NUMBERS: [u32; 6] = [CLONE, FORK, VFORK, CLONE3, ARCH_PRCTL, MPROTECT];

pub struct Birth {
    /// Instructions that can be moved, of which the last is the `syscall`.
    pub addresses: Range<u64>,
    /// The system calls, out of `NUMBERS`, that it may make.
    pub numbers: Vec<u32>,
}

/// Fails if a thread could be made there unseen, or if the file may set `%gs` or change code without a system
/// call that we watch.
pub fn find(text: Text) -> Result<Vec<Birth>> {
    let names_memory = |segment: &Segment| {
        memmem::find(text.from(segment.addresses.start), b"/proc/self/mem\0").is_some()
    };
    ensure!(
        !text.image.segments.iter().any(names_memory),
        "it may write to code through /proc/self/mem"
    );
    ensure!(!text.image.sets_gs(), "it uses %gs, as the stubs do");
    let hooked = Vec::from_iter(thunks::sites(text.image).map(|site| &site.room.addresses));
    let mut births = Vec::<Birth>::new();
    for call in text.image.system_calls() {
        let is_in_vfork =
            text.image.runtime(Glibc::Vfork).is_some_and(|vfork| vfork.contains(&call.address));
        // The agent's own hooks see these.
        if is_in_vfork || hooked.iter().any(|addresses| addresses.contains(&call.address)) {
            continue;
        }
        let numbers = match call.number {
            Some(number) if NUMBERS.contains(&number) => vec![number],
            // glibc's own don't make threads, and one must not move, since its cancellation goes by the address.
            None if !text.image.is_glibcs_at(call.address) => NUMBERS.into(),
            Some(_) | None => continue,
        };
        let is_free = |addresses: &Range<u64>| {
            births.last().is_none_or(|last| last.addresses.end <= addresses.start)
                && is_in_one_page(addresses.start..addresses.start + JUMP_BYTES)
        };
        match call.room.as_ref().map(|room| room.addresses.clone()).filter(is_free) {
            Some(addresses) => births.push(Birth { addresses, numbers }),
            None => ensure!(
                call.number.is_none(),
                "it has a system call for threads, processes or writable code that can't be patched"
            ),
        }
    }
    Ok(births)
}
