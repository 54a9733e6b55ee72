//! Which table a thread counts in: the slow path behind `count.s`.
//!
//! A seccomp filter may come at any time, so once a process knows its pid, nothing here needs a
//! system call until the arena has to grow.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use crate::abi::{JournalEntry, StubFile, Table};
use crate::identity::{self, label, pid, visible};
use crate::process::{DIRECTORY, PROCESS, Process, ROWS_LOG2, Row};
use crate::recorder::is_attached;
use crate::table::MIX;
use crate::tcb::{self, Tcb};
use crate::{arena, mappings, regions, stubs, sys};

/// A table's owner is its thread pointer plus its thread's id shifted by this.
pub const TID_SHIFT: u32 = 42;

const ROW_SEARCH: usize = 64;
/// The calls of later threads are known only by process.
const NAMED_THREADS: u32 = 4096;

/// The fast path adds this to a thread's key. So while it is 1, no thread seems to own its table, and
/// every call comes here.
pub static DETOUR: AtomicU64 = AtomicU64::new(0);
#[unsafe(export_name = "arcprof_paused")]
pub static PAUSED: AtomicBool = AtomicBool::new(false);
/// Two threads have one control block, so rows can't tell them apart.
static TLS_SHARED: AtomicBool = AtomicBool::new(false);

/// Copies count all the while.
static HAS_COPIES: AtomicBool = AtomicBool::new(false);

pub fn serve_copies(has_regions: bool) {
    HAS_COPIES.store(true, SeqCst);
    regions::ARE_WATCHED.store(has_regions, SeqCst);
    update_fast_paths();
}

/// Lets counting begin.
pub fn open() {
    let range = [&raw const PROCESS as usize, size_of::<Process>(), sys::MADV_WIPEONFORK];
    // SAFETY: the range is whole pages of our own, for which zero is valid.
    unsafe { sys::call(sys::MADVISE, range) };
    tcb::is_ready();
    update_fast_paths();
}

fn update_fast_paths() {
    let closed = || PAUSED.load(SeqCst) || TLS_SHARED.load(SeqCst);
    loop {
        let was_closed = closed();
        // Only the slow path knows of regions.
        DETOUR.store((was_closed || regions::ARE_WATCHED.load(SeqCst)).into(), SeqCst);
        PROCESS.main.store(null_mut(), SeqCst);
        stubs::NEAR_IS_CLOSED.store(was_closed || mappings::version() != 0, SeqCst);
        if closed() == was_closed {
            return;
        }
    }
}

/// `moncontrol`.
pub extern "C" fn switch(mode: i32) {
    let on = mode != 0;
    if let Some(header) = arena::header().filter(|_| HAS_COPIES.load(Relaxed)) {
        header.has_ignored_pause.fetch_or((!on).into(), Relaxed);
        return;
    }
    if PAUSED.swap(!on, SeqCst) == on {
        update_fast_paths();
        if !on {
            stubs::undo(|file| file.flags & StubFile::DIRECT != 0);
        }
        let switch = JournalEntry::Switch { pid: visible(sys::getpid()), on };
        // The recorder leaves out the samples of a pause.
        let microsecond = sys::monotonic_microseconds(None);
        if (microsecond == 0 || !arena::note(&switch, microsecond))
            && let Some(header) = arena::header()
        {
            header.switches_dropped.fetch_add(1, Relaxed);
        }
    }
}

pub fn is_tls_shared() -> bool {
    TLS_SHARED.load(SeqCst)
}

pub fn share_tls() {
    TLS_SHARED.store(true, SeqCst);
    update_fast_paths();
}

/// Counts a call that the fast path could not.
pub fn count(caller: u64, callee: u64) {
    if regions::count(caller, callee).is_some() {
        return;
    }
    let Some(header) = arena::header() else { return };
    let knows_itself = |thread: &Thread| identity::settle(thread.tcb) || !is_attached();
    let counted = match Thread::current().filter(knows_itself) {
        Some(thread) => thread.count(caller, callee),
        None => {
            let is_unsure = || is_attached() && PROCESS.pid.load(Relaxed) == 0;
            let pid = || if is_unsure() { sys::getpid() } else { pid() };
            let first = || Table::create(1, label(pid(), 0));
            // A `CLONE_VM` child can outlive its process, whose table then goes to another.
            let is_ours = |table: &&Table| {
                [0, PROCESS.pid.load(Relaxed)].contains(&table.pid.load(Relaxed)) || is_unsure()
            };
            let common = load(&PROCESS.common).filter(is_current).filter(is_ours);
            add(&PROCESS.common, common.or_else(first), caller, callee).map(drop)
        }
    };
    if counted.is_none() {
        header.lost.fetch_add(1, Relaxed);
        // Its recorder may be long dead, and the process must not go on paying for the attempt.
        PAUSED.fetch_or(is_attached(), Relaxed);
    }
}

/// False for a table that the recorder has zeroed, or that is from an earlier map version.
fn is_current(table: &&Table) -> bool {
    table.pages.load(SeqCst) != 0 && table.map_version.load(Relaxed) == mappings::version()
}

/// Takes a table from its thread, and tells the recorder when its map version ended.
fn close(table: &Table) {
    table.owner.store(0, SeqCst);
    if table.map_version.load(Relaxed) != mappings::version() && table.until.load(Relaxed) == 0 {
        table.until.store(mappings::version_began(), SeqCst);
    }
}

/// The loader has run, so an address may mean another function from now on. Each thread's next call
/// goes to a new table.
pub fn begin_map_version(microsecond: u64) {
    mappings::begin_version(microsecond);
    update_fast_paths();
    let homes = PROCESS.rows.iter().map(|row| &row.table).chain([&PROCESS.common]);
    homes.filter_map(load).for_each(close);
}

/// Gives the coming vfork child an empty row. Returns the table that `vfork_leave` puts back.
pub extern "C" fn vfork_enter() -> *mut Table {
    let Some(thread) = Thread::current() else { return null_mut() };
    thread.vforks.fetch_add(1, SeqCst);
    thread.exchange(null_mut())
}

pub extern "C" fn vfork_leave(table: *mut Table) {
    let Some(thread) = Thread::current() else { return };
    let _ = thread.vforks.fetch_update(SeqCst, SeqCst, |vforks| vforks.checked_sub(1));
    thread.exchange(table);
}

fn load(home: &AtomicPtr<Table>) -> Option<&'static Table> {
    // SAFETY: only tables in the arena are stored, and the arena is never unmapped.
    unsafe { home.load(Acquire).as_ref() }
}

/// Adds a call to `table` or a successor, and leaves the one that took it in `home`.
fn add(
    home: &AtomicPtr<Table>,
    table: Option<&'static Table>,
    caller: u64,
    callee: u64,
) -> Option<&'static Table> {
    let mut table = table?;
    if !table.add(caller, callee) {
        table = table.successor().filter(|next| next.add(caller, callee))?;
    }
    let table_address = (&raw const *table).cast_mut();
    if home.load(Relaxed) != table_address {
        home.store(table_address, Release);
    }
    Some(table)
}

/// The row for this control block, which it gets if it has none.
pub fn find(tcb: usize) -> Option<usize> {
    let first = (((tcb >> 12) as u32).wrapping_mul(MIX as u32) >> (32 - ROWS_LOG2)) as usize;
    (first..first + ROW_SEARCH).map(|index| index % PROCESS.rows.len()).find(|&index| {
        let owner = &PROCESS.rows[index % PROCESS.rows.len()].tcb;
        if owner.load(Relaxed) == 0 {
            let _ = owner.compare_exchange(0, tcb, Relaxed, Relaxed);
        }
        owner.load(Relaxed) == tcb
    })
}

/// A table for a new thread. That is the one in `home`, if an ended thread with the same control block
/// has left one there that is still fit. `threads` counts those that have had one.
pub fn inherit(
    home: &AtomicPtr<Table>,
    threads: &AtomicU32,
    (pid, tid): (u32, u32),
    is_fit: impl Fn(&&Table) -> bool,
    create: impl Fn(u32, u32) -> Option<&'static Table>,
) -> Option<&'static Table> {
    let is_named = threads.load(Relaxed) < NAMED_THREADS;
    threads.fetch_add(is_named.into(), Relaxed);
    // SAFETY: as for `load`. It is taken out, or a signal handler could take it too.
    let left = unsafe { home.swap(null_mut(), SeqCst).as_ref() };
    // After a fork from a signal handler, it may be the parent's.
    match left.filter(is_fit).filter(|table| table.pid.load(Relaxed) == visible(pid)) {
        Some(table) if table.tid.load(Relaxed) == 0 || is_named && table.pass_to(tid) => {
            Some(table)
        }
        // From now on, this block's threads share one table that bears no tid.
        Some(_) => create(pid, 0),
        None => create(pid, if is_named { tid } else { 0 }),
    }
}

/// What a table has for its owner.
pub fn key(tcb: Tcb) -> u64 {
    (u64::from(tcb.tid) << TID_SHIFT).wrapping_add(tcb.address as u64)
}

struct Thread {
    tcb: Tcb,
    row: &'static Row,
    vforks: &'static AtomicU8,
}

impl Thread {
    fn current() -> Option<Thread> {
        let tcb = Tcb::current().filter(|_| !TLS_SHARED.load(Relaxed))?;
        let index = find(tcb.address)?;
        Some(Thread { tcb, row: PROCESS.rows.get(index)?, vforks: PROCESS.vforks.get(index)? })
    }

    fn key(&self) -> u64 {
        key(self.tcb)
    }

    fn cache(&self) -> &'static AtomicPtr<Table> {
        &PROCESS.directory[self.tcb.tid as usize % DIRECTORY]
    }

    fn exchange(&self, table: *mut Table) -> *mut Table {
        let old = self.row.table.swap(table, SeqCst);
        self.cache().store(null_mut(), SeqCst);
        PROCESS.main.store(null_mut(), SeqCst);
        old
    }

    fn count(&self, caller: u64, callee: u64) -> Option<()> {
        let table = add(&self.row.table, self.table(), caller, callee)?;
        table.owner.store(self.key(), SeqCst);
        self.cache().store((&raw const *table).cast_mut(), Release);
        let is_main = identity::tid(self.tcb) == PROCESS.pid.load(Relaxed);
        // SAFETY: tables are never unmapped.
        let (main, tcb) = (unsafe { PROCESS.main.load(SeqCst).as_ref() }, self.tcb.address as u64);
        if is_main {
            table.main_tcb.store(tcb, SeqCst);
            PROCESS.main.store((&raw const *table).cast_mut(), SeqCst);
        } else if main.is_some_and(|main| main.main_tcb.load(SeqCst) == tcb) {
            // In a child that another thread forked, glibc reuses the block of an ended main thread.
            PROCESS.main.store(null_mut(), SeqCst);
        }
        // Another thread may have cleared these just before we set them.
        if !is_current(&table) {
            close(table);
        }
        if is_main && (DETOUR.load(SeqCst) != 0 || !is_current(&table)) {
            PROCESS.main.store(null_mut(), SeqCst);
        }
        Some(())
    }

    fn own_table(&self) -> Option<&'static Table> {
        let is_own = |table: &&Table| table.owner.load(Relaxed) == self.key();
        load(&self.row.table).filter(is_current).filter(is_own)
    }

    fn table(&self) -> Option<&'static Table> {
        if let Some(table) = self.own_table() {
            return Some(table);
        }
        if self.vforks.load(Relaxed) != 0 {
            let child = sys::getpid();
            return Table::create(1, label(child, child));
        }
        // A fork made without libc leaves the parent's id in the control block.
        let is_unsettled = PROCESS.pid.load(Relaxed) == 0;
        let tid = if is_unsettled { sys::gettid() } else { identity::tid(self.tcb) };
        // A zeroed table shows that a new recording has begun.
        if load(&PROCESS.first).is_none_or(|first| first.pages.load(Relaxed) == 0) {
            let table = Table::create(1, label(pid(), tid))?;
            PROCESS.first.store((&raw const *table).cast_mut(), Release);
            PROCESS.threads.store(1, Relaxed);
            return Some(table);
        }
        let create = |pid, tid| Table::create(1, label(pid, tid));
        inherit(&self.row.table, &PROCESS.threads, (pid(), tid), is_current, create)
    }
}
