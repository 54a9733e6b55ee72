//! Keeping apart what a thread counts while a region's function is on its stack.
//!
//! Each region that a thread has entered has a table of its own, to which `%gs` points meanwhile. A region is over
//! once the stack pointer is past the place of its function's return address, however it has got there.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::{Header, MOST_REGION_DEPTH, PAGE, RegionEvent, StubFile, Table};
use crate::identity::label;
use crate::{arena, gs, side_stacks, stubs, table};

pub static ARE_WATCHED: AtomicBool = AtomicBool::new(false);

fn table_at(page: u32) -> Option<&'static Table> {
    let header = arena::header().filter(|_| page != 0)?;
    let pages = arena::table_at(header, page as usize * PAGE, 1)?.pages.load(Relaxed);
    // The recorder zeroes the tables of a process that has ended.
    arena::table_at(header, page as usize * PAGE, pages).filter(|_| pages != 0)
}

fn follow(link: &AtomicU32) -> Option<&'static Table> {
    table_at(link.load(SeqCst))
}

/// The table at which the thread's `%gs` points, if there are regions.
pub fn current() -> Option<&'static Table> {
    let is_ours = ARE_WATCHED.load(Relaxed) && gs::PAGES.load(Relaxed) != 0;
    // SAFETY: `%gs` is ours then.
    table_at(is_ours.then(|| unsafe { table::page_at_gs() })?)
}

/// A table and those around it, but for the thread's own.
fn outwards(table: &'static Table) -> impl Iterator<Item = &'static Table> {
    let all = core::iter::successors(Some(table), |table| follow(&table.outer));
    all.take(MOST_REGION_DEPTH).take_while(|table| table.region.load(Relaxed) != 0)
}

fn flag(word: impl FnOnce(&Header) -> &AtomicU64) {
    if let Some(header) = arena::header() {
        word(header).store(1, Relaxed);
    }
}

/// A new thread may have taken over the outer table since this one was last used.
fn bring_up_to_date(table: &Table, outer: &Table) {
    let (tid, owner) = (outer.tid.load(Relaxed), table.tid.load(Relaxed));
    if owner != tid && owner != 0 && !table.pass_to(tid) {
        table.tid.store(0, SeqCst);
    }
}

fn link(table: &Table, outer: u32, function: u64) {
    table.outer.store(outer, SeqCst);
    table.region.store(function, SeqCst);
}

/// Opens the region of a function whose return address is at `slot`, and returns its table.
fn open(outer: &'static Table, function: u64, slot: u64) -> Option<&'static Table> {
    let mut known = core::iter::successors(follow(&outer.inner), |table| follow(&table.sibling));
    let table = match known.find(|table| table.region.load(Relaxed) == function) {
        Some(table) => table,
        None => {
            let table = gs::create(outer.pid.load(Relaxed), outer.tid.load(Relaxed))?;
            link(table, outer.page.load(Relaxed), function);
            table.sibling.store(outer.inner.swap(table.page.load(Relaxed), SeqCst), SeqCst);
            table
        }
    };
    bring_up_to_date(table, outer);
    // In this order, a signal's handler can neither end the region nor leave its own limit behind.
    table.region_limit.store(u64::MAX, SeqCst);
    gs::point_at(table)?;
    table.region_slot.store(slot, SeqCst);
    table.region_limit.store(slot, SeqCst);
    Some(table)
}

fn may_switch_stacks(code: u64) -> bool {
    stubs::file_of(code as usize).is_some_and(|file| file.flags & StubFile::SWITCHES_STACKS != 0)
}

/// Ends the regions whose return address is below this one, for a thread that has come to this code. Returns the
/// table that it then has.
fn close_below(mut table: &'static Table, top: u64, code: u64) -> &'static Table {
    while let Some(outer) = follow(&table.outer) {
        let limit = table.region_limit.load(SeqCst);
        if limit >= top || side_stacks::is_in_handler_apart(top as usize, limit as usize) {
            break;
        }
        table.region_limit.store(u64::MAX, SeqCst);
        // Unless it has just returned, the function may be waiting on another stack.
        let may_go_on = top - limit > 8 && may_switch_stacks(code);
        if gs::point_at(outer).is_none() || may_go_on {
            flag(|header| &header.has_lost_region);
        }
        table = outer;
    }
    table
}

/// For a copy that has this stack pointer.
#[inline(never)]
pub fn on_event(event: u64, function: u64, stack_pointer: u64) {
    let Some(table) = current() else { return };
    let is_open = |table| outwards(table).any(|open| open.region.load(Relaxed) == function);
    if event == RegionEvent::Return as u64 && !is_open(table) {
        flag(|header| &header.has_lost_region);
    }
    let has_left = event == RegionEvent::Return as u64 || event == RegionEvent::Leave as u64;
    let table = close_below(table, stack_pointer + u64::from(has_left), function);
    if event == RegionEvent::Open as u64
        && !is_open(table)
        && (outwards(table).count() == MOST_REGION_DEPTH
            || open(table, function, stack_pointer).is_none())
    {
        flag(|header| &header.has_lost_region);
    }
}

/// Opens the regions of its parent in a child that has a copy of that one's stack. `own` is the child's table.
pub fn inherit(parent: &'static Table, mut own: &'static Table) -> Option<()> {
    for depth in (0..outwards(parent).count()).rev() {
        let region = outwards(parent).nth(depth)?;
        own = open(own, region.region.load(Relaxed), region.region_slot.load(Relaxed))?;
    }
    Some(())
}

/// Counts a call that has found no room in the table of the thread's region. `None` if none is open.
#[inline(never)]
pub fn count(caller: u64, callee: u64) -> Option<()> {
    let region = current().filter(|table| table.region.load(Relaxed) != 0)?;
    let last = follow(&region.overflow).inspect(|last| bring_up_to_date(last, region));
    if last.is_some_and(|last| last.add(caller, callee)) {
        return Some(());
    }
    let first = || Table::create(1, label(region.pid.load(Relaxed), region.tid.load(Relaxed)));
    match last.map_or_else(first, Table::successor) {
        Some(next) => {
            link(next, region.outer.load(Relaxed), region.region.load(Relaxed));
            next.add(caller, callee);
            region.overflow.store(next.page.load(Relaxed), SeqCst);
        }
        None => _ = arena::header()?.lost.fetch_add(1, Relaxed),
    }
    Some(())
}
