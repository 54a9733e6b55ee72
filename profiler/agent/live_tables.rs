//! Giving each thread of a process that was running already its table for the stubs.
//!
//! Such a thread has no `%gs` of ours, and nothing sees a new one born. So stubs find the table by the id in the
//! thread's control block, in a directory that a fork wipes.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use crate::abi::{JournalEntry, PAGE, StubLayout, Table};
use crate::process::{PROCESS, ROWS_LOG2};
use crate::tcb::Tcb;
use crate::{arena, identity, rows, sys};

/// The place in the arena of the table that a control block's threads have had.
struct Plot {
    page: AtomicU32,
    pages: AtomicU32,
}

#[repr(C)]
pub struct Tables {
    directory: [AtomicPtr<Table>; 1 << u16::BITS],
    plots: [Plot; 1 << ROWS_LOG2],
}

pub static TABLES: AtomicPtr<Tables> = AtomicPtr::new(null_mut());
static PAGES: AtomicU32 = AtomicU32::new(0);
static HASH_PAGES: AtomicU32 = AtomicU32::new(0);

/// Returns the address of the directory.
pub fn open(layout: StubLayout) -> Option<u64> {
    if TABLES.load(SeqCst).is_null() {
        let tables = sys::map_stack(size_of::<Tables>())?;
        // SAFETY: the mapping is ours, and zero is valid for it.
        unsafe { sys::persist(sys::MADVISE, [tables, size_of::<Tables>(), sys::MADV_WIPEONFORK]) }?;
        TABLES.store(tables as *mut Tables, SeqCst);
    }
    HASH_PAGES.store(layout.hash_pages, Relaxed);
    PAGES.store(layout.pages, SeqCst);
    Some(TABLES.load(SeqCst) as u64)
}

/// Has the calling thread's table from an earlier recording serve again, so that attaching takes no new room. A
/// thread that was about to count when that recording ended can then only add to a table of its own.
fn revive(table: &'static Table, plot: &Plot, (pid, tid): (u32, u32)) -> Option<&'static Table> {
    let (pages, offset) = (PAGES.load(Relaxed), plot.page.load(Relaxed) as usize * PAGE);
    if plot.pages.load(Relaxed) < pages || !arena::note(&JournalEntry::Revived { offset }, 0) {
        return None;
    }
    table.pages.store(pages, SeqCst);
    Some(table.fill_in(offset, HASH_PAGES.load(Relaxed), identity::label(pid, tid)))
}

fn table_for(tcb: Tcb, home: &AtomicPtr<Table>, plot: &Plot) -> Option<&'static Table> {
    let (ids, pages) = ((identity::pid(), identity::tid(tcb)), PAGES.load(Relaxed));
    // SAFETY: only tables in the arena are stored. It is taken out, or a signal handler could take it too.
    let left = unsafe { home.swap(null_mut(), SeqCst).as_ref() };
    let is_zeroed = |table: &&Table| table.pages.load(SeqCst) == 0;
    if let Some(table) = left.filter(is_zeroed).and_then(|table| revive(table, plot, ids)) {
        PROCESS.stub_threads.store(0, Relaxed);
        return Some(table);
    }
    // Another thread may only have taken its place in the directory.
    if let Some(own) = left.filter(|table| table.owner.load(Relaxed) == rows::key(tcb)) {
        return Some(own);
    }
    home.store(left.map_or(null_mut(), |table| (&raw const *table).cast_mut()), SeqCst);
    let create = |pid, tid| {
        let table =
            Table::with_counters(pages, HASH_PAGES.load(Relaxed), identity::label(pid, tid))?;
        plot.page.store(table.page.load(Relaxed), Relaxed);
        plot.pages.store(pages, Relaxed);
        Some(table)
    };
    let is_fit = |table: &&Table| table.pages.load(SeqCst) == pages;
    rows::inherit(home, &PROCESS.stub_threads, ids, is_fit, create)
}

/// Lists the calling thread's table in the directory. Without one, its calls are counted at their callees, and none is timed.
pub fn give() -> Option<()> {
    // SAFETY: that mapping stays for good.
    let tables = unsafe { TABLES.load(SeqCst).as_ref() }?;
    let tcb = Tcb::current().filter(|&tcb| !rows::is_tls_shared() && identity::settle(tcb))?;
    let row = rows::find(tcb.address)?;
    let home = PROCESS.stub_tables.get(row)?;
    let table = table_for(tcb, home, tables.plots.get(row)?)?;
    table.owner.store(rows::key(tcb), SeqCst);
    for place in [home, &tables.directory[usize::from(tcb.tid as u16)]] {
        place.store((&raw const *table).cast_mut(), SeqCst);
    }
    Some(())
}
