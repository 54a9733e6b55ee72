//! The memory shared with the recorder, and the allocation of tables in it.
//!
//! The file behind it is huge and sparse. Only the part in use is mapped, so that a limit on
//! address space, or `mlockall`, sees little of it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::abi::{self, FIRST_TABLE, Header, PAGE, Table};
use crate::sys::{self, Fd};

const FIRST_VIEW_LOG2: usize = 21;

/// The longest mapping of the arena: its address, with the log2 of its length in the low bits.
/// Shorter ones stay mapped, since threads hold tables in them.
static VIEW: AtomicUsize = AtomicUsize::new(0);
static CAPACITY: AtomicU64 = AtomicU64::new(0);

pub fn open(file: &Fd, capacity: u64) -> Result<(), isize> {
    let share = |log2: usize| sys::share(file, 1 << log2).map(|base| base | log2);
    // Under a limit on address space, the shortest view that holds the header may still fit.
    let shortest = FIRST_TABLE.next_power_of_two().ilog2() as usize;
    let view = share(FIRST_VIEW_LOG2).or_else(|_| share(shortest))?;
    CAPACITY.store(capacity, Relaxed);
    VIEW.store(view, Release);
    Ok(())
}

/// Maps the start of a System V segment. Returns its address.
pub fn open_segment(id: u32, capacity: u64, length: usize) -> Result<usize, isize> {
    // SAFETY: this makes a new mapping, and changes that alone.
    let base = unsafe {
        let base = sys::attempt(sys::SHMAT, [id as usize])?;
        sys::call(sys::MUNMAP, [base + length, capacity as usize - length]);
        sys::call(sys::MADVISE, [base, length, sys::MADV_DONTDUMP]);
        base
    };
    CAPACITY.store(capacity, Relaxed);
    VIEW.store(base | length.trailing_zeros() as usize, Release);
    Ok(base)
}

/// `None` if the agent found no recorder.
pub fn header() -> Option<&'static Header> {
    let base = VIEW.load(Acquire) & !(PAGE - 1);
    // SAFETY: a view begins with the header, and is never unmapped.
    unsafe { (base as *const Header).as_ref() }
}

/// The address of a view that is at least `length` bytes long.
fn view(length: usize) -> Option<usize> {
    const MREMAP_MAYMOVE: usize = 1;
    let current = VIEW.load(Acquire);
    let base = current & !(PAGE - 1);
    if length as u64 > CAPACITY.load(Relaxed) {
        return None;
    }
    if length <= 1 << (current % 64) {
        return Some(base);
    }
    let length = length.next_power_of_two();
    // SAFETY: with an old length of 0, mremap adds a mapping and leaves the old one.
    let base = unsafe { sys::persist(sys::MREMAP, [base, 0, length, MREMAP_MAYMOVE]) }?;
    VIEW.store(base | length.trailing_zeros() as usize, Release);
    Some(base)
}

/// Claims zeroed pages. The claim is the table's length, so the recorder can walk past a table
/// whose thread was killed before it filled in the rest.
pub fn allocate(pages: u32) -> Option<&'static Table> {
    let header = header()?;
    loop {
        let top = header.top.load(Acquire);
        let offset = (top as usize).max(FIRST_TABLE);
        let (limit, wanted) = (header.limit.load(Relaxed), pages as usize * PAGE);
        let base =
            view(offset.checked_add(wanted).filter(|&end| limit == 0 || end as u64 <= limit)?)?;
        // SAFETY: the view covers these pages, and any bytes are a valid table.
        let table = unsafe { &*((base + offset) as *const Table) };
        let claim = table.pages.compare_exchange(0, pages, AcqRel, Acquire);
        let end = offset + claim.err().unwrap_or(pages) as usize * PAGE;
        let _ = header.top.compare_exchange(top, end as u64, AcqRel, Relaxed);
        if claim.is_ok() {
            return Some(table);
        }
    }
}

/// Tells the recorder when profiling was switched, so that it can leave out the samples.
pub fn log_switch(pid: u32, on: bool) {
    let Some(header) = header() else { return };
    let entry = sys::monotonic_microseconds(None) << abi::SWITCH_TIME_SHIFT
        | (u64::from(pid) & abi::SWITCH_PID_MASK) << 1
        | u64::from(on);
    let cell = header.switches_made.fetch_add(1, AcqRel) as usize % abi::SWITCHES;
    if header.switches[cell].compare_exchange(0, entry, AcqRel, Relaxed).is_err() {
        header.switches_dropped.fetch_add(1, Relaxed);
    }
}
