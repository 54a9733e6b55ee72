//! The tables for the stubs, and pointing a thread's `%gs` at one.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::abi::Table;
use crate::identity::label;
use crate::sys;

pub const ARCH_SET_GS: usize = 0x1001;

/// 0 unless `%gs` is ours.
pub static PAGES: AtomicU32 = AtomicU32::new(0);
pub static HASH_PAGES: AtomicU32 = AtomicU32::new(0);
pub static HAS_FSGSBASE: AtomicBool = AtomicBool::new(false);

pub fn create(pid: u32, tid: u32) -> Option<&'static Table> {
    Table::with_counters(PAGES.load(Relaxed), HASH_PAGES.load(Relaxed), label(pid, tid))
}

pub fn point_at(table: &'static Table) -> Option<()> {
    let address = &raw const *table as usize;
    // SAFETY: the program does not use `%gs`.
    unsafe {
        if !HAS_FSGSBASE.load(Relaxed) {
            return sys::persist(sys::ARCH_PRCTL, [ARCH_SET_GS, address]).map(drop);
        }
        core::arch::asm!("wrgsbase {}", in(reg) address, options(nostack, preserves_flags));
    }
    Some(())
}

pub fn thread_pointer() -> usize {
    if !HAS_FSGSBASE.load(Relaxed) {
        return sys::thread_pointer();
    }
    let base;
    // SAFETY: it only reads a register.
    unsafe {
        core::arch::asm!("rdfsbase {}", out(reg) base, options(nostack, nomem, preserves_flags))
    };
    base
}
