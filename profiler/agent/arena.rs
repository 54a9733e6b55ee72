//! The memory shared with the recorder, and the allocation of tables in it.
//!
//! The file behind it is huge and sparse. Only the part in use is mapped, so that a limit on
//! address space, or `mlockall`, sees little of it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::abi::{self, Cell, Entry, FIRST_TABLE, Header, PAGE, Recording, Table, Welcome};
use crate::sys::{self, Fd};

/// The longest mapping of the arena: its address, with the log2 of its length in the low bits.
/// Shorter ones stay mapped, since threads hold tables in them.
static VIEW: AtomicUsize = AtomicUsize::new(0);
static CAPACITY: AtomicU64 = AtomicU64::new(0);

pub fn open(file: &Fd, capacity: u64, length: usize) -> Result<(), isize> {
    let base = sys::share(file, length)?;
    CAPACITY.store(capacity, Relaxed);
    VIEW.store(base | length.trailing_zeros() as usize, Release);
    Ok(())
}

/// Maps the start of a System V segment, unless another thread does so first.
pub fn open_segment(recording: &Recording) -> Result<Welcome, isize> {
    #[repr(align(4096))]
    struct Page(#[allow(dead_code, reason = "it is never touched")] AtomicU64);
    static UNTOUCHED: Page = Page(AtomicU64::new(0));
    let before = VIEW.load(Acquire);
    if let Some(header) = header().filter(|it| it.welcome.secret == recording.secret) {
        return Ok(header.welcome);
    }
    // Under mlockall even an untouched page is resident, as the whole segment would be.
    if recording.is_large != 0 && sys::is_resident(&raw const UNTOUCHED as usize) {
        return Err(sys::EAGAIN);
    }
    // SAFETY: this makes a new mapping of at least a page, and changes that alone.
    unsafe {
        let base = sys::attempt(sys::SHMAT, [recording.arena.wrapping_sub(1) as usize])?;
        let welcome = (base as *const Welcome).read_volatile();
        if welcome.secret != recording.secret {
            sys::call(sys::SHMDT, [base]);
            return Err(sys::EIDRM);
        }
        let length = welcome.view_bytes as usize;
        sys::call(sys::MUNMAP, [base + length, welcome.segment_bytes as usize - length]);
        sys::call(sys::MADVISE, [base, length, sys::MADV_DONTDUMP]);
        CAPACITY.store(welcome.segment_bytes, Relaxed);
        let view = base | length.trailing_zeros() as usize;
        if VIEW.compare_exchange(before, view, AcqRel, Acquire).is_err() {
            sys::call(sys::MUNMAP, [base, length]);
        }
        Ok(welcome)
    }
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

pub fn table_at(header: &Header, offset: usize, pages: u32) -> Option<&'static Table> {
    let (limit, end) = (header.limit.load(Relaxed), offset.checked_add(pages as usize * PAGE)?);
    let base = view(Some(end).filter(|&end| limit == 0 || end as u64 <= limit)?)?;
    // SAFETY: the view covers these pages, and any bytes are a valid table.
    Some(unsafe { &*((base + offset) as *const Table) })
}

/// Reuses what an ended process has left, so that a server which forks does not use up the arena.
fn take_spare(header: &Header, pages: u32) -> Option<(&'static Table, usize)> {
    let size = abi::spare_size(pages as usize).filter(|_| header.has_spares.load(Relaxed) != 0)?;
    let take = |spare: &AtomicU64| (spare.load(Relaxed) != 0).then(|| spare.swap(0, AcqRel));
    let offset = header.spares.0.get(size)?.iter().filter_map(take).find(|&it| it != 0)? as usize;
    let table = table_at(header, offset, pages)?;
    table.pages.compare_exchange(0, pages, AcqRel, Acquire).ok().map(|_| (table, offset))
}

/// Claims zeroed pages, and returns them with their offset. The claim is the table's length, so the
/// recorder can walk past a table whose thread was killed before it filled in the rest.
pub fn allocate(pages: u32) -> Option<(&'static Table, usize)> {
    let header = header()?;
    if let Some(spare) = take_spare(header, pages) {
        return Some(spare);
    }
    loop {
        let top = header.top.load(Acquire);
        let offset = (top as usize).max(FIRST_TABLE);
        let table = table_at(header, offset, pages)?;
        let claim = table.pages.compare_exchange(0, pages, AcqRel, Acquire);
        let end = offset + claim.err().unwrap_or(pages) as usize * PAGE;
        let _ = header.top.compare_exchange(top, end as u64, AcqRel, Relaxed);
        if claim.is_ok() {
            return Some((table, offset));
        }
    }
}

/// Adds to the journal. Returns false if that is full.
pub fn note(entry: &Entry, value: u64) -> bool {
    let Some(header) = header() else { return false };
    let cell = &header.journal[header.cells_tried.fetch_add(1, AcqRel) as usize % abi::CELLS];
    if cell.entry.compare_exchange(Cell::FREE, Cell::BEING_WRITTEN, AcqRel, Relaxed).is_err() {
        return false;
    }
    cell.value.store(value, Relaxed);
    cell.entry.store(entry.word(), Release);
    true
}
