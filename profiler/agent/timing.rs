//! The timed calls that are under way, which `timing.s` finds by where their return addresses are.
//!
//! No stack of them is kept, so a coroutine may return in any order, and in another thread. A call that is left
//! by an exception or `longjmp` keeps its entry. The function's next call from there writes that anew, and no other
//! code may end a call that began before its thread's last such escape.
//!
//! The histogram and the ten slowest calls are counters in the thread's table. They only go up, and so are
//! read like all others.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sys;

/// Each entry has the tick at which a call began, and a word that says which call that is.
const ENTRY_BYTES: usize = 16;

pub static OPEN_CALLS: AtomicUsize = AtomicUsize::new(0);
/// One less than the number of entries in the table of open calls.
pub static MASK: AtomicUsize = AtomicUsize::new(0);

pub const ESCAPERS: usize = 512;
/// The tick of the last escape, by the low bits of the page of the thread's table.
pub static ESCAPES: [AtomicU64; ESCAPERS] = [const { AtomicU64::new(0) }; ESCAPERS];

/// Makes room for so many, before any stub can need it.
pub fn open(entries: usize) -> Option<()> {
    const MAP_PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
    const MADV_NOHUGEPAGE: usize = 15;
    if entries != 0 && OPEN_CALLS.load(Relaxed) == 0 {
        let (bytes, flags) = (entries * ENTRY_BYTES, MAP_PRIVATE_ANONYMOUS_NORESERVE);
        // SAFETY: this makes a new mapping, and advises on that alone.
        unsafe {
            let base =
                sys::persist(sys::MMAP, [0, bytes, sys::PROT_READ_WRITE, flags, usize::MAX])?;
            sys::call(sys::MADVISE, [base, bytes, sys::MADV_DONTDUMP]);
            sys::call(sys::MADVISE, [base, bytes, MADV_NOHUGEPAGE]);
            // The calls that a child is born in were counted, and will be timed, in its parent.
            sys::call(sys::MADVISE, [base, bytes, sys::MADV_WIPEONFORK]);
            OPEN_CALLS.store(base, Relaxed);
        }
        MASK.store(entries - 1, Relaxed);
    }
    Some(())
}

/// For a new recording in a running process. A call that began before it must not end one of the last recording's.
pub fn forget_open_calls() {
    let (base, bytes) = (OPEN_CALLS.load(Relaxed), (MASK.load(Relaxed) + 1) * ENTRY_BYTES);
    // SAFETY: the mapping is ours, and zero is valid for it. Locked pages can't be dropped.
    unsafe {
        if base != 0 && sys::call(sys::MADVISE, [base, bytes, sys::MADV_DONTNEED[0]]) != 0 {
            (base as *mut u8).write_bytes(0, bytes);
        }
    }
}
