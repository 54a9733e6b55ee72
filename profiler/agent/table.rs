//! One hash table of arcs.
//!
//! A full table is never rehashed. Its thread moves on to a larger, empty one, and the recorder
//! adds them all up. So a signal handler can grow a table under the code that it interrupted, and
//! an arc may have several slots.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::abi::{JournalEntry, LARGE_PAGES, PAGE, Slot, Table, buckets_and_room, slots_in};
use crate::arena;

/// The hashes' multipliers. `count.s` computes the same hashes.
pub const SCATTER: i32 = -0x7A14_3595;
pub const MIX: i32 = 0x61C8_8647;

/// For an arc's first choice of a slot. `late` is the address that a call has only just pushed, so any work on it would
/// add to the time of each call.
fn quick_hash(early: u64, late: u64) -> u32 {
    (early as u32).wrapping_mul(SCATTER as u32).swap_bytes() ^ late as u32
}

/// For where its search begins if that slot is taken, as it is for many if their `late` differs only in its high bits.
fn thorough_hash(caller: u64, callee: u64) -> u32 {
    ((caller.wrapping_mul(SCATTER as u64) ^ callee).wrapping_mul(MIX as u64) >> 32) as u32
}

/// Whose calls a table holds.
#[derive(Clone, Copy)]
pub struct Label {
    pub pid: u32,
    pub tid: u32,
    pub snapshot: u32,
    pub map_version: u32,
    pub since: u64,
}

/// The first page of the calling thread's table for the stubs.
///
/// # Safety
/// `%gs` must be ours.
pub unsafe fn page_at_gs() -> u32 {
    let page;
    // SAFETY: it then points at a table.
    unsafe {
        core::arch::asm!(
            "mov {page:e}, gs:[{at}]",
            page = out(reg) page,
            at = const core::mem::offset_of!(Table, page),
            options(nostack, readonly, preserves_flags),
        );
    }
    page
}

impl Table {
    pub fn create(pages: u32, label: Label) -> Option<&'static Table> {
        Table::with_counters(pages, pages, label)
    }

    /// The pages after the slots are for the stubs' counters.
    pub fn with_counters(pages: u32, hash_pages: u32, label: Label) -> Option<&'static Table> {
        let (table, offset) = arena::allocate(pages)?;
        Some(table.fill_in(offset, hash_pages, label))
    }

    /// For zeroed pages at this offset in the arena, which have been claimed.
    pub fn fill_in(&'static self, offset: usize, hash_pages: u32, label: Label) -> &'static Table {
        let (buckets, room) = buckets_and_room(hash_pages as usize);
        self.page.store((offset / PAGE) as u32, Relaxed);
        self.pid.store(label.pid, Relaxed);
        self.tid.store(label.tid, Relaxed);
        self.snapshot.store(label.snapshot, Relaxed);
        self.map_version.store(label.map_version, Relaxed);
        self.since.store(label.since, Relaxed);
        self.mask.store(buckets as u32 - 1, Relaxed);
        self.hash_pages.store(hash_pages, Relaxed);
        self.room.store(room as u32, Relaxed);
        self.region_limit.store(u64::MAX, Relaxed);
        self.ready.store(1, Release);
        self
    }

    pub fn successor(&self) -> Option<&'static Table> {
        // The recorder zeroes a table when its process ends, which a CLONE_VM child can outlive.
        let pages = self.pages.load(Relaxed).max(1);
        let label = Label {
            pid: self.pid.load(Relaxed),
            tid: self.tid.load(Relaxed),
            snapshot: self.snapshot.load(Relaxed),
            map_version: self.map_version.load(Relaxed),
            since: self.since.load(Relaxed),
        };
        Table::create(pages.checked_mul(if (pages as usize) < LARGE_PAGES { 4 } else { 2 })?, label)
    }

    fn slots(&self) -> &[Slot] {
        let first = (&raw const *self).wrapping_add(1).cast::<Slot>();
        // The recorder may have zeroed the table.
        let count = slots_in(self.hash_pages.load(Relaxed).max(1) as usize);
        // SAFETY: the table's pages hold that many slots after its head.
        unsafe { core::slice::from_raw_parts(first, count) }
    }

    fn counters(&self) -> &[AtomicU64] {
        let start = (self.slots().as_ptr_range().end as usize).next_multiple_of(PAGE);
        let end = &raw const *self as usize + self.pages.load(Relaxed) as usize * PAGE;
        let used = arena::header().map_or(0, |header| header.counters.load(Relaxed) as usize);
        // SAFETY: they are within the table's pages.
        unsafe {
            core::slice::from_raw_parts(start as *const _, used.min(end.saturating_sub(start) / 8))
        }
    }

    /// Gives the table of an ended thread to another. Fails if the journal has no room to say which
    /// calls were whose.
    pub fn pass_to(&self, new_tid: u32) -> bool {
        let tid = self.tid.load(Relaxed);
        let arena =
            (&raw const *self as usize).wrapping_sub(self.page.load(Relaxed) as usize * PAGE);
        let mark = |counter: &AtomicU64| {
            let (calls, offset) = (counter.load(Relaxed), counter.as_ptr() as usize - arena);
            calls == 0 || arena::note(&JournalEntry::Mark { tid, offset }, calls)
        };
        let mut counters = self.slots().iter().map(|slot| &slot.calls).chain(self.counters());
        let is_marked = tid == new_tid || counters.all(mark);
        if is_marked {
            self.tid.store(new_tid, Release);
        }
        is_marked
    }

    /// Counts a call, safely against other threads. Returns false if the arc is new and finds no
    /// room.
    pub fn add(&self, caller: u64, callee: u64) -> bool {
        let is_for_stubs = self.pages.load(Relaxed) != self.hash_pages.load(Relaxed);
        let (early, late) = if is_for_stubs { (callee, caller) } else { (caller, callee) };
        let (slots, mask) = (self.slots(), self.mask.load(Relaxed));
        let home = slots.get((quick_hash(early, late) & mask) as usize);
        // The last slot stays free.
        let others = slots.get((thorough_hash(caller, callee) & mask) as usize..slots.len() - 1);
        for slot in home.into_iter().chain(others.unwrap_or_default()) {
            if slot.callee.load(Acquire) == 0 {
                if self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_err() {
                    return false;
                }
                if slot.callee.compare_exchange(0, callee, AcqRel, Acquire).is_ok() {
                    slot.caller.store(caller, Release);
                }
            }
            if slot.callee.load(Acquire) == callee && slot.caller.load(Acquire) == caller {
                slot.calls.fetch_add(1, Release);
                return true;
            }
        }
        false
    }
}
