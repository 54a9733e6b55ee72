//! The timed calls that are under way, which `timing.s` finds by where their return addresses are.
//!
//! No stack of them is kept. So a call that is left by an exception or `longjmp` needs no tidying up, and a
//! coroutine may return in any order, and in another thread.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys;

/// Each entry has the tick at which a call began, and a word that says which call that is.
const ENTRY_BYTES: usize = 16;

pub static OPEN_CALLS: AtomicUsize = AtomicUsize::new(0);
/// One less than their number.
pub static MASK: AtomicUsize = AtomicUsize::new(0);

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
            OPEN_CALLS.store(base, Relaxed);
        }
        MASK.store(entries - 1, Relaxed);
    }
    Some(())
}
