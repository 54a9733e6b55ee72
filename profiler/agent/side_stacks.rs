//! Stacks on which a new arc is counted, in a program with stubs. Those count code of any language, whose own
//! stack may have next to no room: an OCaml fiber has 256 bytes to spare.
//!
//! `count.s` borrows one, and notes its own stack pointer in the top word. `signals.rs` moves the frame of a signal
//! that comes meanwhile to below there.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::{sys, table};

/// A thread that finds none free stays on its own stack.
pub const COUNT: usize = 64;
const FEW: usize = 4;
/// Each has room for the frames of two signals.
pub const BYTES_LOG2: u32 = 15;
/// Counting uses less than this, and a signal's frame more.
const COUNTING_BYTES: usize = 1024;

pub static ARE_OPEN: AtomicBool = AtomicBool::new(false);
pub static START: AtomicUsize = AtomicUsize::new(0);
/// How many there are, or have been.
static MAPPED: AtomicUsize = AtomicUsize::new(0);
/// A bit for each that is in use.
pub static TAKEN: AtomicU64 = AtomicU64::new(0);

pub const HANDLING_THREADS: usize = 256;
/// The start and the size of the alternate stack on which each thread has last run a handler, by the low bits of
/// the page of its table. A thread must not leave that stack, or the kernel would take it to be free.
pub static ALTERNATE: [[AtomicUsize; 2]; HANDLING_THREADS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; HANDLING_THREADS];

/// For when `%gs` has become ours. A process that must not be given much memory gets only a few.
pub fn open(is_frugal: bool) {
    let count = if is_frugal { FEW } else { COUNT };
    if let Some(start) = sys::map_stack(count << BYTES_LOG2) {
        // The others are taken for good.
        TAKEN.store(u64::MAX.unbounded_shl(count as u32), Relaxed);
        MAPPED.store(count, Relaxed);
        START.store(start, Relaxed);
        ARE_OPEN.store(true, SeqCst);
    }
}

/// For when `%gs` is about to be the program's. A thread may still be on one, so they stay mapped.
pub fn close() {
    ARE_OPEN.store(false, SeqCst);
}

/// The top of the one that has this address.
pub fn top_of(address: usize) -> Option<usize> {
    let start = START.load(Relaxed);
    let index = address.wrapping_sub(start) >> BYTES_LOG2;
    (index < MAPPED.load(Relaxed)).then(|| start + ((index + 1) << BYTES_LOG2))
}

/// The program's own stack pointer, for a thread that has this one. `None` if a handler has begun on a side stack.
pub fn own_stack_pointer(stack_pointer: usize) -> Option<usize> {
    let Some(top) = top_of(stack_pointer) else { return Some(stack_pointer) };
    // SAFETY: `count.s` has written that word.
    (top - stack_pointer < COUNTING_BYTES).then(|| unsafe { ((top - 8) as *const usize).read() })
}

/// A handler is about to run on this alternate stack, in the calling thread.
pub fn stay_on(stack: Range<usize>) {
    if ARE_OPEN.load(Relaxed) {
        // SAFETY: they are open only while `%gs` is ours.
        let page = unsafe { table::page_at_gs() };
        let [start, bytes] = &ALTERNATE[page as usize % HANDLING_THREADS];
        start.store(stack.start, Relaxed);
        bytes.store(stack.len(), Relaxed);
    }
}

/// Whether the calling thread has this stack pointer on its alternate stack, and the other address elsewhere.
pub fn is_in_handler_apart(stack_pointer: usize, other: usize) -> bool {
    // SAFETY: they are open only while `%gs` is ours.
    let page = ARE_OPEN.load(Relaxed).then(|| unsafe { table::page_at_gs() });
    page.is_some_and(|page| {
        let [start, bytes] = &ALTERNATE[page as usize % HANDLING_THREADS];
        let has = |address: usize| address.wrapping_sub(start.load(Relaxed)) < bytes.load(Relaxed);
        has(stack_pointer) && !has(other)
    })
}
