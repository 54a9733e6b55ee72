//! Which of glibc's system calls pass through the agent, and by which of its thunks.
//!
//! By these the agent is carried over every exec, even with an empty environment, hears of each new thread
//! and process, and reads a seccomp filter before the kernel gets it.

use std::ops::Range;

use anyhow::{Context, Result};

use super::abi::{self, THUNK_BLOCKS, THUNK_BYTES, THUNK_CODE, THUNK_MOVED, THUNKS_IN_BLOCK};
use super::agent::symbols;
use crate::elf::{Glibc, Image, Linking, Room, SystemCall};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::files::CodeId;
use crate::target::space::{Mapping, Space};
use crate::x86::{BREAKPOINT, JUMP, SYSCALL, near};

const ALWAYS: [u32; 7] =
    [abi::EXECVE, abi::EXECVEAT, abi::CLONE, abi::CLONE3, abi::FORK, abi::MPROTECT, abi::PRCTL];
const FOR_TIMERS: [u32; 4] = [abi::RT_SIGACTION, abi::SIGALTSTACK, abi::EXIT, abi::PTRACE];

/// A system call that has a thunk.
pub struct Site<'a> {
    pub room: &'a Room,
    /// `None` for that of the function `syscall`.
    pub number: Option<u32>,
}

/// What the agent does in a process besides counting.
#[derive(Clone, Copy, Default)]
pub struct Duties {
    pub has_timers: bool,
    pub has_stubs: bool,
}

impl Site<'_> {
    pub fn is_needed_for(&self, duties: Duties) -> bool {
        match self.number {
            Some(abi::RT_SIGACTION) => duties.has_timers || duties.has_stubs,
            Some(abi::MADVISE) => duties.has_stubs,
            Some(number) if FOR_TIMERS.contains(&number) => duties.has_timers,
            Some(_) | None => true,
        }
    }
}

fn is_wanted(file: &Image, call: &SystemCall) -> bool {
    let is_in = |name| file.runtime(name).is_some_and(|function| function.contains(&call.address));
    let has_number = match call.number {
        // That is replaced whole, if at all.
        Some(abi::EXIT) if is_in(Glibc::Exit) => false,
        Some(abi::MADVISE) => is_in(Glibc::Madvise),
        Some(number) => ALWAYS.contains(&number) || FOR_TIMERS.contains(&number),
        None => is_in(Glibc::Syscall),
    };
    has_number && file.is_glibcs_at(call.address)
}

/// The calls that ought to have thunks. Those that can't are `None`.
fn wanted(file: &Image) -> impl Iterator<Item = Option<Site<'_>>> {
    let calls = if file.has_runtime() && !file.is_loader() { file.system_calls() } else { &[] };
    calls.iter().filter(|call| is_wanted(file, call)).enumerate().map(|(index, call)| {
        let room = call.room.as_ref()?;
        let moved_bytes = (call.address - room.addresses.start) as usize;
        let fits = index < THUNKS_IN_BLOCK && moved_bytes <= THUNK_CODE - THUNK_MOVED;
        (fits && room.keeps_frame).then_some(Site { room, number: call.number })
    })
}

/// In the order of their thunks.
pub fn sites(file: &Image) -> impl Iterator<Item = Site<'_>> {
    wanted(file).flatten()
}

pub fn serve_all(file: &Image) -> bool {
    wanted(file).all(|site| site.is_some())
}

/// Whether the file can give the kernel a signal handler by no thunk. A sanitizer does so only in a task of its own.
pub fn miss_handlers(file: &Image) -> bool {
    !file.is_sanitizer && file.makes_own_call(libc::SYS_rt_sigaction)
}

/// A block's number tells which kind of file it serves. `dlmopen` can load fifteen more copies of libc.
fn blocks_for(file: &Image) -> Range<usize> {
    match file.linking {
        Linking::Static => 0..1,
        Linking::Glibc | Linking::Other if file.runtime(Glibc::Execve).is_none() => 1..3,
        Linking::Glibc | Linking::Other => 3..THUNK_BLOCKS,
    }
}

/// The file and the address that each block has served, in a program or in any of its forks.
#[derive(Default)]
pub struct Blocks([Option<(CodeId, u64)>; THUNK_BLOCKS]);

impl Blocks {
    /// Where the thunks for this mapping begin in the agent.
    pub fn claim(&mut self, glibc: &Mapping) -> Result<u64> {
        let user = Some((glibc.code.id, glibc.addresses.start));
        let mut blocks = blocks_for(&glibc.code);
        let block = blocks.find(|&block| [user, None].contains(&self.0[block]));
        let block = block.context("it has loaded too many copies of glibc")?;
        self.0[block] = user;
        Ok(symbols::THUNKS.address + (block * THUNKS_IN_BLOCK * THUNK_BYTES) as u64)
    }
}

/// The two writes that lead a call through a thunk, each with its address. The thunk's must come first.
pub struct Diversion {
    pub thunk: (u64, Vec<u8>),
    pub jump: (u64, Vec<u8>),
}

impl Site<'_> {
    /// `None` if the thunk is too far away.
    pub fn divert(&self, glibc: &Mapping, thunk: u64) -> Option<Diversion> {
        let Range { start, end } = self.room.addresses;
        let [start, end] = [glibc.runtime(ElfAddr(start))?.0, glibc.runtime(ElfAddr(end))?.0];
        let call = end - SYSCALL.len() as u64;
        let entry = thunk + THUNK_CODE as u64 - (call - start);
        let jump = near(JUMP, start, entry)?;

        let mut bytes = symbols::THUNKS.bytes()[..THUNK_CODE].to_vec();
        bytes[..8].copy_from_slice(&end.to_le_bytes());
        // If the jump spares the call itself, that is where samples, debuggers and seccomp are to see it made.
        if start + jump.len() as u64 <= call {
            let back = near(JUMP, thunk + abi::THUNK_WAY_BACK as u64, call)?;
            bytes[abi::THUNK_WAY_BACK..][..back.len()].copy_from_slice(&back);
        }
        bytes.truncate((entry - thunk) as usize);
        bytes.extend(self.room.moved(entry.wrapping_sub(start) as i64)?);

        let mut patch = jump;
        patch.resize(patch.len().max((call - start) as usize), BREAKPOINT);
        Some(Diversion { thunk: (thunk, bytes), jump: (start, patch) })
    }
}

/// The place in glibc that this address in the agent stands for, if it is in a thunk.
pub fn origin(space: &Space, ElfAddr(address): ElfAddr) -> Option<RuntimeAddr> {
    let offset = address.checked_sub(symbols::THUNKS.address)? as usize;
    let block = offset / THUNK_BYTES / THUNKS_IN_BLOCK;
    let index = offset / THUNK_BYTES % THUNKS_IN_BLOCK;
    let mut files = space.mappings().filter(|file| blocks_for(&file.code).contains(&block));
    files.find_map(|glibc| {
        glibc.runtime(ElfAddr(sites(&glibc.code).nth(index)?.room.addresses.start))
    })
}
