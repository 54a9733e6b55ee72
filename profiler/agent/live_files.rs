//! The files of stubs in a process that was running already: mapping them, and patching the code that they serve.
//!
//! Stubs stay mapped for as long as their code is, since a thread may be in one at any time. Later recordings
//! use them again.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

use crate::abi::{self, PAGE};
use crate::edits::{self, Areas, Placed};
use crate::live_abi::{Edit, Links, MOST_FILES, Order, Row, Text, Trailer};
use crate::{faults, stubs, sys};

unsafe extern "C" {
    static arcprof_live_count: u8;
    static arcprof_live_prepare: u8;
    static arcprof_live_start_timer: u8;
    static arcprof_live_stop_timer: u8;
    static arcprof_live_stop_timer_elsewhere: u8;
    static arcprof_live_escape: u8;
    static arcprof_live_idle_count: u8;
    static arcprof_live_idle_timer: u8;
    static arcprof_live_idle_prepare: u8;
}

const JUMP: u64 = 0xe9;
const SHORT_JUMP: u64 = 0xeb;

/// Zero is valid for it.
pub struct Files {
    pub rows: [Row; MOST_FILES],
    pub areas: Areas,
}

/// Only the holder of the lock in `live.rs` changes them.
pub static FILES: AtomicPtr<Files> = AtomicPtr::new(null_mut());
pub static ROWS_USED: AtomicU32 = AtomicU32::new(0);

impl Trailer {
    pub fn text(&self) -> Text {
        let start = self.stubs.text_start;
        Text { start, end: start.wrapping_add(self.stubs.text_bytes.into()) }
    }

    fn all_edits(&self) -> &[Edit] {
        // SAFETY: the segment has so many after its trailer.
        unsafe {
            core::slice::from_raw_parts((&raw const *self).add(1).cast(), self.edits as usize)
        }
    }

    fn spares(&self) -> &[Edit] {
        let rest = self.all_edits().get(self.first_spare as usize..).unwrap_or_default();
        rest.get(..self.spares as usize).unwrap_or_default()
    }

    fn copied(&self) -> &[Edit] {
        self.all_edits().get(..self.first_spare as usize).unwrap_or_default()
    }

    /// Those that are taken out at the end.
    fn patches(&self) -> &[Edit] {
        self.all_edits().get(self.first_spare as usize + self.spares as usize..).unwrap_or_default()
    }

    fn has_stub_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.stubs.start) < self.stubs.code_bytes
    }

    /// Whether the spare at this address leads to one of these stubs.
    fn owns_spare(&self, address: u64) -> bool {
        let at = address.wrapping_sub(self.stubs.text_start);
        let found = self.spares().binary_search_by_key(&at, |spare| spare.at.into());
        let spare = found.ok().and_then(|index| self.spares().get(index));
        let spare = spare.map(|spare| Placed::new(self.text(), spare));
        spare
            .and_then(|spare| target_of(&spare, spare.read()))
            .is_some_and(|to| self.has_stub_at(to))
    }

    fn links(&self) -> &Links {
        // SAFETY: they are mapped with the stubs.
        unsafe { &*((self.stubs.start as usize - PAGE) as *const Links) }
    }
}

/// Where these bytes would lead from there, if they are a jump.
fn target_of(place: &Placed, bytes: u64) -> Option<u64> {
    match bytes & 0xff {
        JUMP => Some((place.address + 5).wrapping_add((bytes >> 8) as i32 as u64)),
        SHORT_JUMP => Some((place.address + 2).wrapping_add((bytes >> 8) as i8 as u64)),
        _ => None,
    }
}

/// Stubs read the word at any time.
fn set(link: &u64, value: u64) {
    // SAFETY: the page is writable, and is only ever written to in this way.
    unsafe { AtomicU64::from_ptr((&raw const *link).cast_mut()) }.store(value, SeqCst);
}

/// A thread that an earlier recording has left on a spare must still get to a stub for its own instruction.
fn put_spare(spare: &Placed) {
    let origin = |bytes| Some(faults::origin_of(target_of(spare, bytes)? as usize)?.address);
    let now = spare.read();
    if now != spare.new && (now == spare.old || origin(now) == origin(spare.new)) {
        spare.exchange(now, spare.new);
    }
}

fn populate(text: Text, all: &[Edit]) {
    edits::populate(all.iter().map(|edit| text.start + u64::from(edit.at)));
}

impl Row {
    pub fn trailer(&self) -> Option<&'static Trailer> {
        // SAFETY: it is set only once the stubs are mapped, and an unwinder may read it at any time.
        unsafe { ((&raw const self.trailer).read_volatile() as *const Trailer).as_ref() }
    }

    /// Maps the stubs, with the page for their links before them.
    pub fn map(&mut self, order: &Order) -> Result<(), isize> {
        const MAP_PRIVATE_ANONYMOUS_FIXED_NOREPLACE: usize = 0x10_0022;
        const SHM_RDONLY_EXEC: usize = 0x9000;
        let (start, links) = (order.start as usize, (order.start as usize).wrapping_sub(PAGE));
        let flags = MAP_PRIVATE_ANONYMOUS_FIXED_NOREPLACE;
        // SAFETY: neither mapping replaces anything. Linux before 4.17 may put the first elsewhere.
        unsafe {
            let page =
                sys::attempt(sys::MMAP, [links, PAGE, sys::PROT_READ_WRITE, flags, usize::MAX])?;
            let attach = || {
                if page != links {
                    return Err(sys::EAGAIN);
                }
                sys::attempt(sys::SHMAT, [order.segment as usize, start, SHM_RDONLY_EXEC])?;
                // The id is free for others once the recorder is gone, and their segment may be shorter.
                let trailer = sys::borrow::<Trailer>(start + order.trailer_at as usize, 1);
                let trailer =
                    trailer.and_then(<[_]>::first).filter(|found| found.secret == order.secret);
                let listed = trailer.ok_or(sys::EIDRM).and_then(|trailer| {
                    stubs::list(trailer.stubs)?;
                    Ok(trailer)
                });
                listed.inspect_err(|_| _ = sys::call(sys::SHMDT, [start]))
            };
            let trailer = attach().inspect_err(|_| _ = sys::call(sys::MUNMAP, [page, PAGE]))?;
            sys::call(sys::MADVISE, [start, trailer.stubs.bytes as usize, sys::MADV_DONTDUMP]);
            fence(SeqCst);
            (self.start, self.trailer) = (order.start, &raw const *trailer as u64);
        }
        Ok(())
    }

    /// For stubs whose library has been unloaded.
    pub fn unmap(&mut self) {
        let start = self.start as usize;
        *self = Row { key: 0, trailer: 0, start: 0, state: Row::IDLE, error: 0 };
        fence(SeqCst);
        stubs::unmap(start);
        // SAFETY: only those stubs have used the page.
        unsafe { sys::call(sys::MUNMAP, [start.wrapping_sub(PAGE), PAGE]) };
    }

    /// Leads the stubs to the agent. `lease` is the address of the arena's, and `directory` that of the tables.
    pub fn link(&self, lease: u64, directory: u64) {
        let Some(links) = self.trailer().map(Trailer::links) else { return };
        set(&links.lease, lease);
        set(&links.directory, directory / 8);
        set(&links.count, &raw const arcprof_live_count as u64);
        set(&links.prepare, &raw const arcprof_live_prepare as u64);
        set(&links.start_timer, &raw const arcprof_live_start_timer as u64);
        set(&links.stop_timer, &raw const arcprof_live_stop_timer as u64);
        set(&links.stop_timer_elsewhere, &raw const arcprof_live_stop_timer_elsewhere as u64);
        set(&links.escape, &raw const arcprof_live_escape as u64);
    }

    /// Lets the stubs of call sites count, for as long as the arena has this lease.
    pub fn start(&self, lease: u64) {
        if let Some(trailer) = self.trailer() {
            set(&trailer.links().expected, lease);
        }
    }

    /// Has the stubs only run the instructions that they stand for.
    pub fn stop(&self) {
        let Some(links) = self.trailer().map(Trailer::links) else { return };
        set(&links.count, &raw const arcprof_live_idle_count as u64);
        set(&links.prepare, &raw const arcprof_live_idle_prepare as u64);
        for timer in [&links.start_timer, &links.stop_timer, &links.stop_timer_elsewhere] {
            set(timer, &raw const arcprof_live_idle_timer as u64);
        }
        set(&links.expected, u64::MAX);
    }

    /// The code must be [there](Areas::have). A site or an end that another tool has changed is left as it is.
    pub fn patch(&mut self, areas: &mut Areas) -> Result<(), isize> {
        let trailer = self.trailer().ok_or(sys::EINVAL)?;
        let (text, changed) = (trailer.text(), Row::CHANGED_CODE as isize);
        for copied in trailer.copied().iter().map(|edit| Placed::new(text, edit)) {
            if copied.read() != copied.old {
                return Err(changed);
            }
        }
        self.state = Row::PARTLY_PATCHED;
        areas.open(text)?;
        populate(text, trailer.copied());
        for spare in trailer.spares() {
            put_spare(&Placed::new(text, spare));
        }
        for edit in trailer.patches() {
            let patch = Placed::new(text, edit);
            let is_hop = edit.length == 2;
            let has_way =
                !is_hop || target_of(&patch, patch.new).is_some_and(|to| trailer.owns_spare(to));
            if !(has_way && patch.exchange(patch.old, patch.new)) && edit.kind == Edit::ENTRY {
                return Err(changed);
            }
        }
        self.state = Row::PATCHED;
        Ok(())
    }

    /// Patches that can't be taken out do no harm, since the stubs stay.
    pub fn unpatch(&mut self, areas: &mut Areas) {
        self.stop();
        let Some(trailer) = self.trailer().filter(|_| self.state != Row::IDLE) else { return };
        self.state = Row::PARTLY_PATCHED;
        let text = trailer.text();
        let mut patches = trailer.patches().iter().map(|edit| Placed::new(text, edit));
        // If the library was unloaded unseen, other code may have its addresses.
        if !areas.have(text, None) || !patches.any(|patch| (patch.read() ^ patch.new) <= 0xff) {
            self.state = Row::IDLE;
        } else if areas.open(text).is_ok() {
            populate(text, trailer.copied());
            let mut is_whole = true;
            for edit in trailer.patches() {
                is_whole &= Placed::new(text, edit).undo();
            }
            if is_whole {
                self.state = Row::IDLE;
            }
        }
    }
}

impl Files {
    /// The row with this key, or else a free one, which gets it.
    pub fn row_for(rows: &mut [Row; MOST_FILES], key: u64) -> Result<&mut Row, isize> {
        let position = |key| rows.iter().position(|row| row.key == key);
        let index = position(key).or_else(|| position(0)).unwrap_or(MOST_FILES);
        let row = rows.get_mut(index).ok_or(abi::TOO_MANY_STUB_FILES as isize)?;
        row.key = key;
        ROWS_USED.fetch_max(index as u32 + 1, SeqCst);
        Ok(row)
    }
}

/// The unwind tables for this address in a program or a library, if it is a spare. Its file has none for padding.
pub fn rules_for_spare(address: u64) -> Option<usize> {
    // SAFETY: they are never unmapped, and only each row's trailer is read.
    let files = unsafe { FILES.load(SeqCst).as_ref() }?;
    let mut trailers =
        files.rows.iter().take(ROWS_USED.load(SeqCst) as usize).filter_map(Row::trailer);
    let is_in = |text: Text| (text.start..text.end).contains(&address);
    let owner = trailers.find(|trailer| is_in(trailer.text()) && trailer.owns_spare(address))?;
    Some(owner.spare_rules.as_ptr() as usize)
}
