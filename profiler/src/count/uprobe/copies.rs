//! The probes' breakpoints in a program's copy of its own code, where the kernel does not know them.

use anyhow::{Context, Result};
use nix::sys::ptrace;

use super::probes::Probes;
use crate::profile::RuntimeAddr;
use crate::target::files::Files;
use crate::target::space::Space;
use crate::target::trace::thread;
use crate::x86::BREAKPOINT;

/// Unlike `/proc/PID/mem`, ptrace writes to code whatever the kernel's settings.
fn restore(tid: u32, address: u64, byte: u8) -> Result<()> {
    let (start, at) = ((address & !7) as ptrace::AddressType, address as usize & 7);
    let mut word = ptrace::read(thread(tid), start)?.to_le_bytes();
    if word[at] == BREAKPOINT {
        word[at] = byte;
        ptrace::write(thread(tid), start, i64::from_le_bytes(word))?;
    }
    Ok(())
}

/// For a tracee that has stopped with `SIGTRAP`. If such a breakpoint was the cause, takes them all out of
/// that copy, has the tracee run the instruction again, and returns true.
pub fn mend<'a>(tid: u32, probes: impl Iterator<Item = &'a Probes>, files: &Files) -> Result<bool> {
    if ptrace::getsiginfo(thread(tid))?.si_code != libc::SI_KERNEL {
        return Ok(false);
    }
    let (space, mut registers) = (Space::read(tid, files)?, ptrace::getregs(thread(tid))?);
    registers.rip = registers.rip.wrapping_sub(1);
    let Some(copy) = space.at(RuntimeAddr(registers.rip)).filter(|mapping| mapping.is_moved) else {
        return Ok(false);
    };
    let addresses = probes.filter(|probes| probes.code == copy.code).flat_map(Probes::addresses);
    let places = addresses.filter_map(|linked| Some((linked.0, copy.runtime(linked)?.0)));
    let places = Vec::from_iter(places.filter(|(_, address)| copy.addresses.contains(address)));
    if places.iter().all(|&(_, address)| address != registers.rip) {
        return Ok(false);
    }
    for (linked, address) in places {
        let original = copy.code.read(linked..linked + 1);
        restore(tid, address, *original.first().context("its file has changed")?)?;
    }
    ptrace::setregs(thread(tid), registers)?;
    Ok(true)
}
