//! The variables that a forked child must not inherit.

use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use crate::abi::Table;

pub const DIRECTORY: usize = 1 << 13;
pub const ROWS_LOG2: u32 = 14;

/// The table of whichever thread has this control block. glibc reuses a block only after its
/// thread has ended.
pub struct Row {
    pub tcb: AtomicUsize,
    pub table: AtomicPtr<Table>,
}

/// The kernel zeroes all of it in a forked child.
#[repr(C, align(4096))]
pub struct Process {
    /// Caches `rows` for `count.s`, by the low bits of the thread's id.
    pub directory: [AtomicPtr<Table>; DIRECTORY],
    pub rows: [Row; 1 << ROWS_LOG2],
    /// For each row: nonzero while a vfork child borrows its control block.
    pub vforks: [AtomicU8; 1 << ROWS_LOG2],
    /// For each row: its latest thread's table for the stubs.
    pub stub_tables: [AtomicPtr<Table>; 1 << ROWS_LOG2],
    pub stub_threads: AtomicU32,
    /// The thread that is changing code, in a process that was running already.
    pub live_lock: AtomicU32,
    /// Nonzero once it has begun to patch a launched program's file.
    pub has_patched: AtomicU32,
    /// For threads that have no row. It has no owner, so it is only added to with a lock.
    pub common: AtomicPtr<Table>,
    /// The main thread's table, which `count.s` finds the sooner here.
    pub main: AtomicPtr<Table>,
    pub pid: AtomicU32,
    /// The same, but set at each fork. That is only with timers or stubs, which see every birth.
    pub owner: AtomicU32,
    /// How many threads have had a table, since the one that got `first`.
    pub threads: AtomicU32,
    pub first: AtomicPtr<Table>,
}

// SAFETY: every field is an atomic, for which zero is valid.
pub static PROCESS: Process = unsafe { core::mem::zeroed() };
