//! Mapping the stubs of each program and library, and taking them out again.
//!
//! To take stubs out, the agent drops the patched pages with `MADV_DONTNEED`, and the file's own come back.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use crate::abi::{self, MOST_STUB_FILES, PAGE, Reply, Request, StubFile};
use crate::sample_abi::Obstacle;
use crate::sys::{self, Fd};
use crate::{arena, patch, recorder, sampling, status};

/// So many files fit in the agent's own memory. The rest go into a mapping that is made when it is needed.
const FEW_FILES: usize = 64;
/// The length of an ELF program header, and the first word of two kinds.
pub const HEADER_WORDS: usize = 7;
pub const PT_LOAD_READ_EXECUTE: u64 = 1 | 5 << 32;
pub const PT_GNU_EH_FRAME_READ: u64 = 0x6474_e550 | 4 << 32;

/// Another thread's unwinder may read one at any time, so none of this is in the stubs' own mapping.
pub struct Mapped {
    /// 0 while it is free. It is set last.
    pub start: AtomicUsize,
    /// Two ELF program headers: for the stubs, and for their unwind tables, which come first.
    pub headers: [[AtomicU64; HEADER_WORDS]; 2],
    file: [AtomicU64; size_of::<StubFile>() / 8],
}

// SAFETY: every field is an atomic, for which zero is valid.
static FILES: [Mapped; FEW_FILES] = unsafe { core::mem::zeroed() };
static MORE_FILES: AtomicPtr<[Mapped; MOST_STUB_FILES - FEW_FILES]> = AtomicPtr::new(null_mut());
/// How many of those have ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
/// While this is set, the near counter passes its calls on to the agent.
#[unsafe(export_name = "arcprof_near_is_closed")]
pub static NEAR_IS_CLOSED: AtomicBool = AtomicBool::new(false);

impl Mapped {
    pub fn file(&self) -> StubFile {
        // SAFETY: any bytes are valid for it.
        unsafe { core::mem::transmute(self.file.each_ref().map(|word| word.load(Relaxed))) }
    }

    fn set(&self, file: StubFile) {
        // SAFETY: it has no padding.
        let words: [u64; size_of::<StubFile>() / 8] = unsafe { core::mem::transmute(file) };
        self.file.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        for ([kind, _, _, _, in_file, in_memory, _], value) in
            self.headers.iter().zip([PT_LOAD_READ_EXECUTE, PT_GNU_EH_FRAME_READ])
        {
            kind.store(value, Relaxed);
            in_file.store(file.bytes.into(), Relaxed);
            in_memory.store(file.bytes.into(), Relaxed);
        }
        self.start.store(file.start as usize, SeqCst);
    }
}

fn rows() -> impl Iterator<Item = &'static Mapped> {
    // SAFETY: that mapping stays for good, and zero is valid for it.
    FILES.iter().chain(unsafe { MORE_FILES.load(SeqCst).as_ref() }.into_iter().flatten())
}

/// A free row, with its index. The loader's lock is held.
fn free_row() -> Result<(usize, &'static Mapped), isize> {
    let find = || rows().enumerate().find(|(_, row)| row.start.load(SeqCst) == 0);
    if find().is_none() && MORE_FILES.load(SeqCst).is_null() {
        let more = sys::map_stack((MOST_STUB_FILES - FEW_FILES) * size_of::<Mapped>());
        MORE_FILES.store(more.ok_or(sys::ENOMEM)? as *mut _, SeqCst);
    }
    find().ok_or(abi::TOO_MANY_STUB_FILES as isize)
}

pub fn all() -> impl Iterator<Item = &'static Mapped> {
    rows().take(USED.load(SeqCst)).filter(|row| row.start.load(SeqCst) != 0)
}

fn map(stubs: StubFile, file: &Fd) -> Result<(), isize> {
    const PROT_READ_EXEC: usize = 5;
    const MAP_PRIVATE_FIXED_NOREPLACE: usize = 0x10_0002;
    let (start, bytes) = (stubs.start as usize, stubs.bytes as usize);
    free_row()?;
    // SAFETY: the mapping replaces nothing. Linux before 4.17 may put it elsewhere.
    unsafe {
        let place = sys::attempt(
            sys::MMAP,
            [start, bytes, PROT_READ_EXEC, MAP_PRIVATE_FIXED_NOREPLACE, file.0],
        )?;
        if place != start {
            sys::call(sys::MUNMAP, [place, bytes]);
            return Err(sys::EAGAIN);
        }
    }
    list(stubs)
}

/// Shows stubs that have been mapped to unwinders.
pub fn list(stubs: StubFile) -> Result<(), isize> {
    let (index, free) = free_row()?;
    free.set(stubs);
    USED.fetch_max(index + 1, SeqCst);
    Ok(())
}

pub fn unmap(start: usize) {
    if let Some(mapped) = all().find(|row| row.start.load(SeqCst) == start) {
        mapped.start.store(0, SeqCst);
        // SAFETY: the library that led to these stubs has been unloaded.
        unsafe { sys::call(sys::MUNMAP, [start, mapped.file().bytes as usize]) };
    }
}

/// Does as the recorder says. Once stubs are mapped, the next request has it send calls there, or have us do so.
pub fn install(reply: &mut Reply) -> Option<()> {
    let (mut connection, mut error, mut unfinished) = (recorder::Connection::open()?, 0, 0);
    loop {
        let request = Request { error: error as i32, ..recorder::request(abi::STUBS) };
        let answer = connection.ask(request, None, reply);
        if answer.is_none() || reply.layout.withdraws != 0 {
            withdraw(unfinished);
        }
        // The kernel drops a descriptor for which the program has no room.
        let (file, start) = (answer?.ok_or(sys::EMFILE), reply.stubs.start as usize);
        (error, unfinished) = match reply.stub_patches as usize {
            _ if start == 0 => return Some(()),
            _ if reply.stubs.bytes == 0 => {
                unmap(start);
                (0, 0)
            }
            0 => match file.and_then(|file| map(reply.stubs, &file)) {
                Ok(()) => (0, start),
                Err(error) => (error, 0),
            },
            count => match file.and_then(|file| patch::lead_to(&reply.stubs, &file, count)) {
                Ok(()) => (0, 0),
                Err(error) => (error, start),
            },
        };
    }
}

/// Has the kernel bring back those pages of the code that are still the file's. A program may have put a copy
/// in their place, as for huge pages, and that would come back as zeros.
fn drop_changes(file: &StubFile) {
    let text = file.text_start..file.text_start + u64::from(file.text_bytes);
    let drop = |start: u64, end: u64| {
        let (start, end) = (start.max(text.start) as usize, end.min(text.end) as usize);
        for advice in sys::MADV_DONTNEED {
            // SAFETY: only we have changed those pages, and the kernel brings each back whole.
            if start >= end || unsafe { sys::call(sys::MADVISE, [start, end - start, advice]) } == 0
            {
                break;
            }
        }
    };
    let visit = |area: status::Area| {
        if area.inode == file.inode {
            drop(area.start, area.end);
        }
    };
    if status::for_each_area(visit).is_none() {
        drop(text.start, text.end);
    }
}

/// Takes back the patches for the stubs that begin here, if they are copies. The program would not be whole with
/// only some of those. None of their file's code is running yet.
#[inline(never)]
fn withdraw(start: usize) {
    let file = all().find(|mapped| mapped.start.load(SeqCst) == start).map(Mapped::file);
    let Some(file) = file.filter(|file| file.copies_at != 0) else { return };
    drop_changes(&file);
    if file.flags & StubFile::BIRTHS != 0 {
        sampling::expose(Some(Obstacle::Unhooked));
        undo(|_| true);
    }
}

/// The file whose copies, or whose own code, has this address.
pub fn file_of(address: usize) -> Option<StubFile> {
    let has = |start: u64, bytes: u64| (address as u64).wrapping_sub(start) < bytes;
    all().map(Mapped::file).find(|file| {
        let first = u64::from(file.copies_at);
        first != 0
            && (has(file.start + first, file.code_bytes - first)
                || has(file.text_start, file.text_bytes.into()))
    })
}

/// Once a library has been unloaded, anything may be at its address.
pub fn is_patched(file: &StubFile) -> bool {
    let witness = file.text_start as usize + file.witness_at as usize;
    // SAFETY: the four bytes are in one page, which can be read.
    let read = || unsafe { (witness as *const u32).read_unaligned() };
    file.flags & StubFile::COUNTS != 0
        && sys::is_readable(witness & !(PAGE - 1))
        && u64::from(read()) == file.witness
}

/// Puts the code of these files back as it is on disk. The stubs stay, since a thread may be in one.
pub fn undo(is_chosen: impl Fn(&StubFile) -> bool) {
    let chosen = || all().map(Mapped::file).filter(&is_chosen).filter(is_patched);
    // A new thread would count in its creator's table.
    let is_total = chosen().any(|file| file.flags & StubFile::BIRTHS != 0);
    if is_total {
        sampling::expose(Some(Obstacle::Unhooked));
    }
    for file in
        all().map(Mapped::file).filter(|file| (is_total || is_chosen(file)) && is_patched(file))
    {
        drop_changes(&file);
        if let Some(header) = arena::header().filter(|_| file.flags & StubFile::ESSENTIAL != 0) {
            header.has_undone.store(1, Relaxed);
        }
    }
}

/// The program discards this memory, or makes it writable and may mean to patch its own functions.
#[inline(never)]
pub fn before_change(start: u64, length: u64) {
    undo(|file| {
        start < file.text_start + u64::from(file.text_bytes)
            && file.text_start < start.wrapping_add(length)
    });
}
