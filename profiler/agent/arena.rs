//! The memory shared with the recorder, and the allocation of tables in it.
//!
//! The file behind it is huge and sparse. Only the part in use is mapped, so that a limit on
//! address space, or `mlockall`, sees little of it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::abi::{self, Cell, FIRST_TABLE, Header, JournalEntry, PAGE, Recording, Table, Welcome};
use crate::sys::{self, Fd};

/// The arena is mapped in stretches of this length.
const STRETCH: usize = 8 << 20;
/// A stretch's view reaches so far into the next, for the table that lies across the boundary.
const OVERLAP: usize = 1 << 20;

/// The longest [`View`] of each stretch. Shorter ones stay mapped, since threads hold tables in them.
static VIEWS: [AtomicU64; abi::MOST_ARENA_BYTES as usize / STRETCH] =
    [const { AtomicU64::new(0) }; _];
static CAPACITY: AtomicU64 = AtomicU64::new(0);
/// The length of all the views but the first.
static GROWTH: AtomicUsize = AtomicUsize::new(0);

/// A mapping that begins where a stretch does.
#[derive(Clone, Copy)]
struct View {
    base: usize,
    bytes: usize,
}

impl View {
    const LENGTH_BITS: u32 = 28;

    fn of(word: u64) -> View {
        let (page, pages) = (word >> View::LENGTH_BITS, word % (1 << View::LENGTH_BITS));
        View { base: page as usize * PAGE, bytes: pages as usize * PAGE }
    }

    fn word(&self) -> u64 {
        (((self.base / PAGE) << View::LENGTH_BITS) | (self.bytes / PAGE)) as u64
    }
}

pub fn open(file: &Fd, capacity: u64, bytes: usize) -> Result<(), isize> {
    let base = sys::share(file, bytes)?;
    CAPACITY.store(capacity, Relaxed);
    VIEWS[0].store(View { base, bytes }.word(), Release);
    Ok(())
}

/// Maps the start of a System V segment, unless another thread does so first.
pub fn open_segment(recording: &Recording) -> Result<Welcome, isize> {
    #[repr(align(4096))]
    struct Page(#[allow(dead_code, reason = "it is never touched")] AtomicU64);
    static UNTOUCHED: Page = Page(AtomicU64::new(0));
    let before = VIEWS[0].load(Acquire);
    if let Some(header) = header().filter(|header| header.welcome.secret == recording.secret) {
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
        let view = View { base, bytes: length }.word();
        if VIEWS[0].compare_exchange(before, view, AcqRel, Acquire).is_err() {
            sys::call(sys::MUNMAP, [base, length]);
        }
        Ok(welcome)
    }
}

/// `None` if the agent found no recorder.
pub fn header() -> Option<&'static Header> {
    let base = View::of(VIEWS[0].load(Acquire)).base;
    // SAFETY: that view begins with the header, and is never unmapped.
    unsafe { (base as *const Header).as_ref() }
}

/// Whether the views may take so many bytes more. What a limit on address space allows is the program's own.
fn may_grow(bytes: usize) -> bool {
    let limit = sys::address_space_limit();
    GROWTH.load(Relaxed).saturating_add(bytes) <= (limit / 8).min((56 << 20) + limit / 64)
}

/// A new mapping that begins with the page which is at this address.
fn map_again(page: usize, bytes: usize) -> Option<usize> {
    const MREMAP_MAYMOVE: usize = 1;
    // SAFETY: with an old length of 0, mremap adds a mapping and leaves the old one.
    unsafe { sys::persist(sys::MREMAP, [page, 0, bytes, MREMAP_MAYMOVE]) }
}

/// The file's descriptor is closed, so a stretch is reached from the nearest one that is mapped. Those in between
/// have other processes' tables.
fn map(stretch: usize, bytes: usize) -> Option<usize> {
    let views = VIEWS.get(..=stretch)?.iter().map(|view| View::of(view.load(Acquire)));
    let (nearest, view) = views.enumerate().rfind(|(_, view)| view.bytes != 0)?;
    let (mut page, mut step) = (Some(view.base), None);
    for at in nearest..=stretch {
        let next = map_again(page?, if at == stretch { bytes } else { STRETCH + PAGE });
        if let Some(last) = core::mem::replace(&mut step, next) {
            // SAFETY: nothing else knows of that mapping.
            unsafe { sys::call(sys::MUNMAP, [last, STRETCH + PAGE]) };
        }
        page = next.map(|base| base + STRETCH);
    }
    step
}

/// Offers `accept` a view of this stretch that has at least so many bytes. One that it declines is not kept if it is new.
/// The outer `None` is for a view that can't be had.
fn offer_view<T>(
    stretch: usize,
    bytes: usize,
    accept: impl FnOnce(View) -> Option<T>,
) -> Option<Option<T>> {
    const MOST_PAUSES: usize = 50;
    static IS_BEING_MAPPED: AtomicBool = AtomicBool::new(false);
    let home = VIEWS.get(stretch)?;
    let mut pauses = 0;
    // A crowd of new threads must not each map one. But the thread that is at it may have been interrupted by
    // this one's signal, or left behind by a fork.
    loop {
        let current = View::of(home.load(Acquire));
        if bytes <= current.bytes {
            return Some(accept(current));
        } else if !IS_BEING_MAPPED.swap(true, AcqRel) || pauses == MOST_PAUSES {
            break;
        }
        pauses += 1;
        sys::sleep_a_millisecond();
    }
    let is_small = stretch == 0 && bytes <= STRETCH / 2;
    let bytes = if is_small { bytes.next_power_of_two() } else { bytes.max(STRETCH + OVERLAP) };
    let base = if may_grow(bytes) { map(stretch, bytes) } else { None };
    let accepted = base.map(|base| {
        let view = View { base, bytes };
        let accepted = accept(view);
        if accepted.is_some() {
            GROWTH.fetch_add(bytes, Relaxed);
            home.store(view.word(), Release);
        } else {
            // SAFETY: nothing else knows of that mapping.
            unsafe { sys::call(sys::MUNMAP, [base, bytes]) };
        }
        accepted
    });
    IS_BEING_MAPPED.store(false, Release);
    accepted
}

/// Where a table lies in its stretch.
struct Place {
    stretch: usize,
    start: usize,
    end: usize,
}

impl Place {
    /// `None` if that is more than the recorder has granted.
    fn of(header: &Header, offset: usize, pages: u32) -> Option<Place> {
        let (limit, bytes) = (header.limit.load(Relaxed), pages as usize * PAGE);
        let (end, start) = (offset.checked_add(bytes)? as u64, offset % STRETCH);
        let is_granted = end <= CAPACITY.load(Relaxed) && (limit == 0 || end <= limit);
        is_granted.then_some(Place { stretch: offset / STRETCH, start, end: start + bytes })
    }

    /// For a view of the same stretch.
    fn table_in(&self, view: View) -> Option<&'static Table> {
        // SAFETY: the view covers these pages, and any bytes are a valid table. It stays mapped if the table is accepted.
        (self.end <= view.bytes).then(|| unsafe { &*((view.base + self.start) as *const Table) })
    }
}

pub fn table_at(header: &Header, offset: usize, pages: u32) -> Option<&'static Table> {
    let place = Place::of(header, offset, pages)?;
    offer_view(place.stretch, place.end, |view| place.table_in(view))?
}

/// Reuses what an ended process has left, so that a server which forks does not use up the arena.
fn take_spare(header: &Header, pages: u32) -> Option<(&'static Table, usize)> {
    let size = abi::spare_size(pages as usize).filter(|_| header.has_spares.load(Relaxed) != 0)?;
    let take = |spare: &AtomicU64| (spare.load(Relaxed) != 0).then(|| spare.swap(0, AcqRel));
    let offset =
        header.spares.0.get(size)?.iter().filter_map(take).find(|&offset| offset != 0)? as usize;
    let table = table_at(header, offset, pages)?;
    table.pages.compare_exchange(0, pages, AcqRel, Acquire).ok().map(|_| (table, offset))
}

/// Claims the next free pages, unless others take all that this view shows.
fn claim(
    header: &Header,
    pages: u32,
    stretch: usize,
    view: View,
) -> Option<(&'static Table, usize)> {
    loop {
        let top = header.top.load(Acquire);
        let offset = (top as usize).max(FIRST_TABLE);
        let place = Place::of(header, offset, pages).filter(|place| place.stretch == stretch)?;
        let table = place.table_in(view)?;
        let claim = table.pages.compare_exchange(0, pages, AcqRel, Acquire);
        let end = offset + claim.err().unwrap_or(pages) as usize * PAGE;
        let _ = header.top.compare_exchange(top, end as u64, AcqRel, Relaxed);
        if claim.is_ok() {
            return Some((table, offset));
        }
    }
}

/// Claims zeroed pages, and returns them with their offset. The claim is the table's length, so the
/// recorder can walk past a table whose thread was killed before it filled in the rest.
pub fn allocate(pages: u32) -> Option<(&'static Table, usize)> {
    let header = header()?;
    let mut claimed = take_spare(header, pages);
    while claimed.is_none() {
        let offset = (header.top.load(Acquire) as usize).max(FIRST_TABLE);
        let Place { stretch, end, .. } = Place::of(header, offset, pages)?;
        claimed = offer_view(stretch, end, |view| claim(header, pages, stretch, view))?;
    }
    claimed
}

/// Adds to the journal. Returns false if that is full.
pub fn note(entry: &JournalEntry, value: u64) -> bool {
    let Some(header) = header() else { return false };
    let cell = &header.journal[header.cells_tried.fetch_add(1, AcqRel) as usize % abi::CELLS];
    if cell.entry.compare_exchange(Cell::FREE, Cell::BEING_WRITTEN, AcqRel, Relaxed).is_err() {
        return false;
    }
    cell.value.store(value, Relaxed);
    cell.entry.store(entry.word(), Release);
    true
}
