//! Giving each thread its table for the stubs, which find it by `%gs`.
//!
//! A new thread or process inherits its creator's. So each system call that makes one has a thunk or a stub,
//! which brings the newcomer here before it runs anything else.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{self, PAGE, StubLayout, Table};
use crate::gs::{ARCH_SET_GS, HAS_FSGSBASE, HASH_PAGES, PAGES, create, point_at, thread_pointer};
use crate::identity::label;
use crate::process::PROCESS;
use crate::{arena, handlers, patch, regions, rows, sampling, side_stacks, stubs, sys, table};

const ARCH_GET_GS: usize = 0x1004;
const CLONE_SETTLS: usize = 0x8_0000;

/// Gives the only thread its table, unless it has one. Fails if the program uses `%gs` itself.
pub fn open(layout: StubLayout) -> Option<()> {
    if PAGES.load(Relaxed) != 0 {
        return Some(());
    }
    let mut base = 0_usize;
    // SAFETY: the kernel writes one word.
    unsafe { sys::persist(sys::ARCH_PRCTL, [ARCH_GET_GS, &raw mut base as usize]) }
        .filter(|_| base == 0)?;
    HAS_FSGSBASE.store(layout.has_fsgsbase != 0, Relaxed);
    HASH_PAGES.store(layout.hash_pages, Relaxed);
    point_at(Table::with_counters(
        layout.pages,
        layout.hash_pages,
        label(sys::getpid(), sys::gettid()),
    )?)?;
    PAGES.store(layout.pages, SeqCst);
    sampling::claim_process(sys::getpid());
    side_stacks::open(layout.is_frugal != 0);
    if layout.has_copies != 0 {
        rows::serve_copies(layout.has_regions != 0);
        handlers::watch_faults();
    }
    Some(())
}

/// Whether a newcomer must come to [`on_zero`]. The agent is then in front of the program's signal handlers too.
pub fn are_watched() -> bool {
    PAGES.load(Relaxed) != 0 || sampling::is_on()
}

/// Acts on a system call that takes `%gs` from the stubs, may change code, or makes two threads that look
/// like one. `arguments` are its first three.
pub fn heed(number: u32, [first, second, third]: [usize; 3]) {
    const PROT_WRITE: usize = 2;
    const CLONE_VM: usize = 0x100;
    const CLONE_VFORK: usize = 0x4000;
    match number {
        abi::ARCH_PRCTL if first as u32 == ARCH_SET_GS as u32 => {
            PAGES.store(0, SeqCst);
            side_stacks::close();
            stubs::undo(|_| true);
        }
        abi::MPROTECT if third & PROT_WRITE != 0 => {
            stubs::before_change(first as u64, second as u64)
        }
        abi::MADVISE if sys::MADV_DONTNEED.contains(&(third as u32 as usize)) => {
            stubs::before_change(first as u64, second as u64)
        }
        abi::CLONE if first & (CLONE_VM | CLONE_VFORK | CLONE_SETTLS) == CLONE_VM => {
            rows::share_tls()
        }
        _ => {}
    }
}

/// The system call of this number has returned 0. A thunk calls every birth a `clone3`.
pub extern "C" fn on_zero(first: usize, second: usize, third: usize, number: u32) {
    heed(number, [first, second, third]);
    if matches!(number, abi::ARCH_PRCTL | abi::MPROTECT) || !are_watched() {
        return;
    }
    patch::on_birth();
    if PAGES.load(Relaxed) != 0 {
        give_table(if number == abi::CLONE {
            first & CLONE_SETTLS != 0
        } else {
            !rows::is_tls_shared()
        });
    }
    sampling::on_birth(handlers::open);
}

/// `sets_block` says that a new thread has a control block of its own.
#[inline(never)]
fn give_table(sets_block: bool) {
    let (pid, tid) = (sys::getpid(), sys::gettid());
    let has_own_block = pid != tid && sets_block;
    let row = has_own_block.then(|| rows::find(thread_pointer())).flatten();
    let table = match row.and_then(|row| PROCESS.stub_tables.get(row)) {
        Some(home) => rows::inherit(home, &PROCESS.stub_threads, (pid, tid), |_| true, create)
            .inspect(|&table| home.store((&raw const *table).cast_mut(), SeqCst)),
        None => create(pid, tid),
    };
    // A new thread begins on a stack of its own.
    let parent = regions::current().filter(|_| pid == tid);
    if let (None, Some(header)) = (table.and_then(point_at), arena::header()) {
        header.has_shared_table.store(1, Relaxed);
    } else if let (Some(parent), Some(table)) = (parent, table) {
        regions::inherit(parent, table);
    }
}

/// Counts a new arc in this thread's table. Returns false once that is full.
pub fn add(caller: u64, callee: u64) -> bool {
    // SAFETY: only a stub's call comes here.
    let page = unsafe { table::page_at_gs() };
    let find = |header| arena::table_at(header, page as usize * PAGE, HASH_PAGES.load(Relaxed));
    let Some(table) = arena::header().filter(|_| page != 0).and_then(find) else { return false };
    let is_added = table.add(caller, callee);
    if !is_added {
        table.room.store(0, Relaxed);
    }
    is_added
}
