//! Loading the agent into a static program, which is stopped before its first instruction.
//!
//! One write of the registers commits to it. From there the process needs nothing more from us.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use nix::sys::ptrace;

use crate::instrument::agent::symbols;
use crate::profile::ElfAddr;
use crate::target::files::Files;
use crate::target::process;
use crate::target::space::Space;
use crate::target::trace::thread;

pub fn inject(pid: u32, agent: &File, files: &Files) -> Result<()> {
    let ours = agent.metadata()?;
    let is_agent = |number: &u32| {
        let theirs = std::fs::metadata(format!("/proc/{pid}/fd/{number}"));
        theirs.is_ok_and(|theirs| (theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino()))
    };
    let descriptor = process::descriptors(pid).find(is_agent).context("it lacks the agent")?;
    let (space, bootstrap) = (Space::read(pid, files)?, symbols::BOOTSTRAP.bytes());
    let length = bootstrap.len().next_multiple_of(8) as u64;
    let place = space.mappings().find_map(|mapping| mapping.slack(length));
    let place = place.context("its code leaves no room")?;
    // Every kernel lets ptrace write to the code of a process that is stopped.
    for (address, bytes) in (place..).step_by(8).zip(bootstrap.chunks(8)) {
        let word = bytes.iter().rfold(0, |word, &byte| word << 8 | i64::from(byte));
        ptrace::write(thread(pid), address as ptrace::AddressType, word)?;
    }

    // Just below the program, where a jump of 32 bits reaches it.
    let program = space.mappings().find(|mapping| mapping.code.has_runtime());
    let lowest = program.and_then(|mapping| {
        mapping.runtime(ElfAddr(mapping.code.segments.first()?.addresses.start))
    });
    let before = ptrace::getregs(thread(pid))?;
    let registers = libc::user_regs_struct {
        rdi: lowest.map_or(0, |lowest| lowest.0.saturating_sub(symbols::ALL.size)),
        rsi: symbols::ALL.size,
        rdx: (libc::PROT_READ | libc::PROT_WRITE) as u64,
        r10: (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64,
        r8: u64::MAX,
        r9: 0,
        r12: symbols::CODE.size,
        r13: descriptor.into(),
        r14: symbols::INJECTED.address,
        rbx: before.rip,
        rip: place,
        ..before
    };
    Ok(ptrace::setregs(thread(pid), registers)?)
}
