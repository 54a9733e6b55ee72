//! Which code the addresses in a table refer to.
//!
//! A launched agent tells the recorder whenever the loader has run, and gets the number of a new
//! snapshot. An agent that can't do that begins a new *map version*, with new tables. The recorder then
//! looks up what perf had reported between that version's start and its end.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::arena;

pub static SNAPSHOT: AtomicU32 = AtomicU32::new(0);
static VERSION: AtomicU32 = AtomicU32::new(0);
static VERSION_BEGAN: AtomicU64 = AtomicU64::new(0);

pub fn begin_version(microsecond: u64) {
    VERSION_BEGAN.store(microsecond, SeqCst);
    VERSION.fetch_add(1, SeqCst);
}

/// The same for the first, which several threads may try at once.
pub fn begin_first_version(microsecond: u64) {
    let _ = VERSION_BEGAN.compare_exchange(0, microsecond, SeqCst, SeqCst);
    VERSION.fetch_max(1, SeqCst);
}

pub fn version() -> u32 {
    VERSION.load(SeqCst)
}

pub fn version_began() -> u64 {
    VERSION_BEGAN.load(SeqCst)
}

/// A recent microsecond of the present version.
pub fn recently() -> u64 {
    version_began().max(arena::header().map_or(0, |header| header.clock.load(Relaxed)))
}
