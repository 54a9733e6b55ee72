//! What the agent and the recorder agree on about the stubs of a process that was running already.
//!
//! Whatever leads to a change of code comes by read-only segments, whose ids only the recorder can write into the
//! process. The arena would not do, since a less privileged fork can write to that.

use super::abi::{StubFile, StubLayout};

/// The bits of [`Header::lease`](super::abi::Header::lease) that are not all zero while the recording lasts.
pub const LEASE_HOLDER: u64 = (1 << 30) - 1;

/// In [`EntrySlot::orders`](super::abi::EntrySlot::orders): the recorder is changing bells, so no patch may be made.
/// The low half of that word is one more than the id of the segment with the [`Orders`].
pub const ON_HOLD: u64 = 1 << 63;

/// A processor fetches an instruction whole only if it lies within one such line of its cache.
pub const LINE: u64 = 64;
pub const MOST_BELLS: usize = 128;
pub const MOST_FILES: usize = 1024;

/// A change to one instruction, or to padding.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Edit {
    /// From the start of the mapping of its code.
    pub at: u32,
    pub length: u8,
    pub kind: u8,
    pub old: [u8; 7],
    pub new: [u8; 7],
}

/// A file's edits are made in the order of these kinds.
impl Edit {
    /// Code that a stub has a copy of. It does not change, and must be as its file has it.
    pub const COPIED: u8 = 0;
    /// A jump in padding. It is never taken out, since a thread may be on it.
    pub const SPARE: u8 = 1;
    /// It leads to the end of a timed call.
    pub const END: u8 = 2;
    pub const ENTRY: u8 = 3;
    pub const SITE: u8 = 4;
    /// A bell that no entry can overlap, and that may therefore stay until all the patches are in.
    pub const WAKING_BELL: u8 = 5;
    pub const BELL: u8 = 6;
}

/// A mapping of code.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Text {
    pub start: u64,
    pub end: u64,
}

/// A change that leads a thread to the trampoline, and that the agent is to take out.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Bell {
    pub text: Text,
    pub edit: Edit,
    pub unused: u32,
}

/// What follows the origins in a segment of stubs. Its [`Edit`]s follow it, in order of kind and then of address.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Trailer {
    pub secret: u64,
    pub stubs: StubFile,
    /// Which of the edits are spares.
    pub first_spare: u32,
    pub spares: u32,
    pub edits: u32,
    /// Nonzero if the code is a copy in anonymous memory.
    pub is_moved: u32,
    /// The unwind tables for the spares.
    pub spare_rules: [u8; 96],
}

/// One file of stubs that the process is to have.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Order {
    /// Stubs that have one key are the same, wherever they are. It is never 0.
    pub key: u64,
    /// The rest is not used if the process has them already.
    pub start: u64,
    pub secret: u64,
    pub segment: u32,
    pub trailer_at: u32,
}

/// All the stubs that a process is to have. An [`Order`] for each file follows.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Orders {
    /// That of the arena.
    pub secret: u64,
    /// They hold for as long as the arena has this lease.
    pub lease: u64,
    /// The address of the loader's `r_debug`, or 0.
    pub r_debug: u64,
    pub files: u32,
    pub bell_count: u32,
    pub layout: StubLayout,
    pub bells: [Bell; MOST_BELLS],
}

/// The page before a file of stubs, by which they find the agent of their process.
#[repr(C)]
pub struct Links {
    /// The address of the arena's lease, and the value for which these stubs count.
    pub lease: u64,
    pub expected: u64,
    /// An eighth of the address of the threads' tables, which are listed by the low 16 bits of their ids.
    pub directory: u64,
    pub count: u64,
    pub prepare: u64,
    pub start_timer: u64,
    pub stop_timer: u64,
    pub stop_timer_elsewhere: u64,
    pub escape: u64,
}

/// Where the routine that finds a thread's table leaves the old `%rax`, below the stack pointer of the stub.
#[cfg(not(agent))]
pub const FOUND_RAX_BELOW: i32 = 16;

/// Stubs that a process has mapped.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Row {
    /// 0 while the row is free.
    pub key: u64,
    /// The address of the [`Trailer`], or 0 if they could not be mapped.
    pub trailer: u64,
    pub start: u64,
    pub state: u32,
    /// Why they do not count: an error number, or 0.
    pub error: i32,
}

impl Row {
    pub const IDLE: u32 = 0;
    /// Some of its patches may be in.
    pub const PARTLY_PATCHED: u32 = 1;
    pub const PATCHED: u32 = 2;

    /// The error for code that is not as its file has it: `EILSEQ`.
    pub const CHANGED_CODE: i32 = 84;
}

/// The agent's variable `arcprof_live`, which the recorder reads.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Status {
    /// The lease and the orders that the process has last acted on.
    pub lease: u64,
    pub orders: u64,
    /// The address of 32 bits that are not zero while it does so.
    pub lock: u64,
    /// The address of the rows, and how many have been used.
    pub rows: u64,
    pub row_count: u32,
    /// Nonzero if calls were made between the orders and the patches, as far as the agent can tell.
    pub was_late: u32,
    /// Nonzero if its stubs count, for as long as that lease lasts.
    pub is_on: u64,
    /// A recorder that ends may write these too.
    pub bell_count: u64,
    pub bells: [Bell; MOST_BELLS],
}

/// A new program waits at its entry for at most so many sleeps of this length.
pub const ENTRY_ROUNDS: u64 = 13_000;
pub const ENTRY_ROUND_NS: u64 = 100_000;
