//! glibc's thread control block, which tells threads apart without a system call.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::sys;

/// Where the block has the thread's id. [`is_ready`] checks it.
pub const TID_AT: usize = 0x2d0;

pub static IS_READY: AtomicBool = AtomicBool::new(false);
/// The main thread's block, if that thread was the first to look.
static MAIN: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Tcb {
    pub address: usize,
    pub tid: u32,
}

impl Tcb {
    /// `None` until glibc has made this thread's block.
    pub fn current() -> Option<Tcb> {
        is_ready().then(read)
    }

    /// Before glibc 2.34, the main thread's block has no id until libpthread starts or the process
    /// forks. We must not write one: before 2.25 it is `getpid`'s cache, which a raw fork would keep.
    pub fn is_unnumbered_main(self) -> bool {
        self.id().is_none() && self.address == MAIN.load(Relaxed)
    }

    /// Before glibc 2.25, a `clone` that shares memory leaves -1 in its caller's block.
    pub fn id(self) -> Option<u32> {
        (self.tid as i32 > 0).then_some(self.tid)
    }
}

pub fn is_ready() -> bool {
    if !IS_READY.load(Relaxed) && sys::thread_pointer() != 0 {
        let (tcb, tid) = (read(), sys::gettid());
        if tid == sys::getpid() {
            MAIN.store(tcb.address, Relaxed);
        }
        IS_READY.fetch_or(tcb.tid == tid || tcb.is_unnumbered_main(), Relaxed);
    }
    IS_READY.load(Relaxed)
}

fn read() -> Tcb {
    let (address, tid);
    // SAFETY: callers have seen that %fs is set, and glibc's block is longer than this.
    unsafe {
        core::arch::asm!(
            "mov {address}, fs:[0]",
            "mov {tid:e}, fs:[{at}]",
            address = out(reg) address,
            tid = out(reg) tid,
            at = const TID_AT,
            options(nostack, readonly, preserves_flags),
        );
    }
    Tcb { address, tid }
}
