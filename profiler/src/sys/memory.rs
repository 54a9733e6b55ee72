//! Mapped files, and files in memory.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::fs::{MemfdFlags, SeekFrom, memfd_create, seek};

/// Lends the file's contents. Callers copy what they need, since the file may be rewritten later.
pub fn with_contents<T>(file: &File, read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
    // SAFETY: the file is an executable or a library, which could not be changed during this short
    // loan without breaking the programs that run it. The mapping is private, since Linux before
    // 6.7 refuses a shared one of a sealed file, even to read.
    Ok(read(&unsafe { MmapOptions::new().map_copy_read_only(file) }?))
}

/// Maps a file for as long as arcprof runs. It must be one that is only ever replaced, and never rewritten.
pub fn map_for_good(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: the caller vouches that the contents stay as they are.
    Ok(Box::leak(Box::new(unsafe { MmapOptions::new().populate().map_copy_read_only(file) }?)))
}

/// Has a mapped file read as zeros beyond where its owner has cut it short, and not kill us.
pub fn survive_truncation() -> io::Result<()> {
    extern "C" fn fill(_: i32, fault: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the kernel describes the fault, whose page belongs to a mapping that has lost it.
        unsafe {
            let page = ((*fault).si_addr() as usize & !4095) as *mut libc::c_void;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            if (*fault).si_code != libc::BUS_ADRERR
                || libc::mmap(page, 4096, access, flags, -1, 0) != page
            {
                libc::abort();
            }
        }
    }
    let action = SigAction::new(SigHandler::SigAction(fill), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler makes only system calls.
    Ok(unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)?)
}

/// Returns the heap's free pages to the system, which glibc does by itself only for those at its end.
pub fn give_back_free() {
    // SAFETY: it touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Fails unless the kernel can zero memory in a forked child.
pub fn check_wipe_on_fork() -> io::Result<()> {
    // SAFETY: the range is empty, so the kernel only looks at the advice.
    super::check(unsafe { libc::madvise(std::ptr::null_mut(), 0, libc::MADV_WIPEONFORK) }).map(drop)
}

fn anonymous_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

fn seal(file: &File, more: SealFlag) -> io::Result<()> {
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL | more;
    Ok(fcntl(file, FcntlArg::F_ADD_SEALS(seals)).map(drop)?)
}

/// A file in memory that nobody can change.
pub fn constant_file(name: &str, contents: &[u8]) -> io::Result<File> {
    constant_file_by(name, |mut file| file.write_all(contents))
}

pub fn constant_file_by(
    name: &str,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let file = anonymous_file(name)?;
    fill(&file)?;
    seal(&file, SealFlag::F_SEAL_WRITE)?;
    Ok(file)
}

/// A buffer that another process can take away for good, by emptying its file.
pub struct Revocable {
    pub file: File,
    view: MmapRaw,
}

impl Revocable {
    pub const BYTES: usize = 1 << 16;

    pub fn new() -> io::Result<Revocable> {
        let file = anonymous_file("arcprof-writes")?;
        file.set_len(Revocable::BYTES as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
        Ok(Revocable {
            view: MmapOptions::new().len(Revocable::BYTES).map_raw_read_only(&file)?,
            file,
        })
    }

    /// A copy that is only for a system call to read, which fails once it is gone. We would get `SIGBUS`.
    pub fn hold(&self, bytes: &[u8]) -> io::Result<&[u8]> {
        self.file.write_all_at(bytes, 0)?;
        // SAFETY: the view has at least that length.
        Ok(unsafe {
            std::slice::from_raw_parts(self.view.as_ptr(), bytes.len().min(self.view.len()))
        })
    }
}

/// Sparse memory that another process may write to at any time, but cannot shrink.
pub trait Shared: Send {
    fn capacity(&self) -> usize;

    /// The most bytes that can have been touched.
    fn resident(&self) -> usize {
        self.capacity()
    }

    /// The parts of these bytes that may have been written to. Reading the others would make their pages real.
    fn touched(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        vec![bytes]
    }

    /// `count` words from a byte offset, or `None` if they are past the end.
    fn words(&mut self, offset: usize, count: usize) -> Option<&[AtomicU64]>;

    fn word(&mut self, offset: usize) -> u64 {
        self.words(offset, 1).map_or(0, |words| words[0].load(Acquire))
    }

    fn set_word(&mut self, offset: usize, value: u64) {
        if let Some([word]) = self.words(offset, 1) {
            word.store(value, Release);
        }
    }

    /// Gives the pages back to the system. They read as zeros afterwards.
    fn discard(&self, offset: usize, length: usize) -> io::Result<()>;
}

/// Where `count` words from a byte offset end, if they are aligned and fit.
pub(super) fn end_of_words(offset: usize, count: usize, capacity: usize) -> Option<usize> {
    let end = offset.checked_add(count.checked_mul(8)?)?;
    (offset.is_multiple_of(8) && end <= capacity).then_some(end)
}

pub struct SharedFile {
    file: File,
    capacity: usize,
    view: MmapRaw,
}

impl SharedFile {
    pub fn create(name: &str, capacity: usize) -> io::Result<SharedFile> {
        let file = anonymous_file(name)?;
        file.set_len(capacity as u64)?;
        seal(&file, SealFlag::empty())?;
        let view = MmapOptions::new().len(capacity.min(1 << 21)).map_raw(&file)?;
        Ok(SharedFile { file, capacity, view })
    }

    /// The file for an agent to map. Its lock lasts until the last such mapping is gone.
    pub fn lend(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(super::path_of(&self.file))?;
        file.lock_shared()?;
        Ok(file)
    }

    pub fn is_lent(&self) -> bool {
        self.file.try_lock().is_err()
    }
}

impl Shared for SharedFile {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn resident(&self) -> usize {
        self.file.metadata().map_or(self.capacity, |metadata| metadata.blocks() as usize * 512)
    }

    fn touched(&self, Range { mut start, end }: Range<usize>) -> Vec<Range<usize>> {
        let find = |place| seek(&self.file, place).map(|offset| offset as usize);
        let mut parts = Vec::new();
        while start < end {
            let data = match find(SeekFrom::Data(start as u64)) {
                Ok(data) if data < end => data,
                Ok(_) | Err(rustix::io::Errno::NXIO) => break,
                Err(_) => start,
            };
            start = find(SeekFrom::Hole(data as u64)).unwrap_or(end).clamp(data + 1, end);
            parts.push(data..start);
        }
        parts
    }

    fn words(&mut self, offset: usize, count: usize) -> Option<&[AtomicU64]> {
        let end = end_of_words(offset, count, self.capacity)?;
        if end > self.view.len() {
            let length = end.next_power_of_two().min(self.capacity);
            self.view = MmapOptions::new().len(length).map_raw(&self.file).ok()?;
        }
        // SAFETY: the words are aligned and inside the view, and atomics may change under us.
        Some(unsafe { std::slice::from_raw_parts(self.view.as_ptr().add(offset).cast(), count) })
    }

    fn discard(&self, offset: usize, length: usize) -> io::Result<()> {
        use nix::fcntl::{FallocateFlags as Flags, fallocate};
        let punch = Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.file, punch, offset as i64, length as i64)?)
    }
}
