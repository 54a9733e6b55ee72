//! System V shared memory, which a process can map by its id alone: with no path, no descriptor
//! and no answer from us. Each segment is marked for removal at once, so it ends with its last user.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::sched::{CloneFlags, setns};
use procfs::Current;

use super::check;
use super::memory::{Shared, end_of_words};

/// The top half of the keys, which the kernel shows in the names of mappings.
const TAG: u16 = 0x61c9;
const STUBS_TAG: u16 = 0x61ca;
const PAGE: usize = 4096;

/// Whether a mapping of this name is one of these segments.
pub fn is_ours(name: &str) -> bool {
    name.starts_with(&format!("/SYSV{TAG:04x}"))
}

/// The same for the segments that hold stubs.
pub fn has_stubs(name: &str) -> bool {
    name.starts_with(&format!("/SYSV{STUBS_TAG:04x}"))
}

/// Tells apart the namespaces in which a thread may know segments.
pub fn namespace(tid: u32) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{tid}/ns/ipc"))
}

/// Runs `work` where segments have the ids that this thread of another process knows them by.
pub fn beside<T: Send>(tid: u32, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let theirs = format!("/proc/{tid}/ns/ipc");
    if std::fs::read_link(&theirs)? == std::fs::read_link("/proc/self/ns/ipc")? {
        return work();
    }
    let enter = || {
        setns(File::open(theirs)?, CloneFlags::CLONE_NEWIPC)?;
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, enter)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn control(id: i32, command: i32, status: &mut libc::shmid_ds) -> io::Result<()> {
    // SAFETY: the kernel reads or fills in that one structure.
    check(unsafe { libc::shmctl(id, command, status) }).map(drop)
}

fn status(id: i32) -> io::Result<libc::shmid_ds> {
    // SAFETY: it is a structure of integers.
    let mut status = unsafe { std::mem::zeroed() };
    control(id, libc::IPC_STAT, &mut status).map(|()| status)
}

fn remove(id: i32) -> io::Result<()> {
    control(id, libc::IPC_RMID, &mut status(id)?)
}

/// Removes the empty segments of recorders that were killed just as they had made one.
pub fn sweep() {
    let is_dead = |pid| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None)
            == Err(nix::errno::Errno::ESRCH)
    };
    for segment in procfs::SharedMemorySegments::current().into_iter().flat_map(|all| all.0) {
        if [TAG, STUBS_TAG].contains(&((segment.key >> 16) as u16))
            && segment.nattch == 0
            && is_dead(segment.cpid)
        {
            let _ = remove(segment.shmid as i32);
        }
    }
}

pub struct Segment {
    pub id: u32,
    /// The one that it was made with, if we have made it.
    key: i32,
    address: usize,
    size: usize,
}

impl Segment {
    /// `user` gets it, with these permissions.
    pub fn create(size: usize, user: u32, mode: u16, contents: &[u8]) -> io::Result<Segment> {
        Segment::create_by(TAG, size.max(contents.len()), user, mode, |bytes| {
            bytes[..contents.len()].copy_from_slice(contents);
            Ok(())
        })
    }

    /// One that only `user` may read and run.
    pub fn of_stubs(
        size: usize,
        user: u32,
        fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<Segment> {
        Segment::create_by(STUBS_TAG, size, user, 0o500, fill)
    }

    /// What the mappings of one that we have made are called.
    pub fn name(&self) -> String {
        format!("/SYSV{:08x}", self.key)
    }

    pub fn first_page(&self) -> io::Result<FirstPage> {
        // SAFETY: with an old length of 0, mremap adds a mapping and leaves the old one.
        let address =
            unsafe { libc::mremap(self.address as *mut _, 0, PAGE, libc::MREMAP_MAYMOVE) };
        Ok(FirstPage(check(address as isize)? as usize))
    }

    fn create_by(
        tag: u16,
        size: usize,
        user: u32,
        mode: u16,
        fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<Segment> {
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | libc::SHM_NORESERVE | 0o600;
        let (id, key) = loop {
            let key = i32::from(tag) << 16 | i32::from(super::random::<u16>()?);
            // SAFETY: it takes no address.
            match check(unsafe { libc::shmget(key, size, flags) }) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => break (result?, key),
            }
        };
        let segment = Segment::open(id as u32);
        remove(id)?;
        let mut segment = segment?;
        segment.key = key;
        // SAFETY: the segment is at least this long, and nobody else may use it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(segment.address as *mut u8, size) })?;
        let mut status = status(id)?;
        (status.shm_perm.uid, status.shm_perm.mode) = (user, mode);
        control(id, libc::IPC_SET, &mut status).map(|()| segment)
    }

    pub fn open(id: u32) -> io::Result<Segment> {
        // SAFETY: this makes a new mapping.
        let address = check(unsafe { libc::shmat(id as i32, null_mut(), 0) } as isize)? as usize;
        let mut segment = Segment { id, key: 0, address, size: 0 };
        segment.size = status(id as i32)?.shm_segsz;
        Ok(segment)
    }
}

fn may_have_swapped() -> bool {
    nix::sys::sysinfo::sysinfo().map_or(true, |system| system.swap_free() < system.swap_total())
}

/// A second mapping of the start of a segment, which outlives the first.
pub struct FirstPage(usize);

impl FirstPage {
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < PAGE);
        // SAFETY: the word is aligned and inside the mapping, and atomics may change under us.
        unsafe { AtomicU64::from_ptr((self.0 + offset) as *mut u64) }
    }

    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4) && offset < PAGE);
        // SAFETY: likewise.
        unsafe { AtomicU32::from_ptr((self.0 + offset) as *mut u32) }
    }
}

impl Drop for FirstPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.0 as *mut _, PAGE) };
    }
}

impl Shared for Segment {
    fn capacity(&self) -> usize {
        self.size
    }

    /// A page that has been swapped out looks like one that was never used, so this helps only while none is.
    fn touched(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        let (first, end) = (bytes.start / PAGE * PAGE, bytes.end.min(self.size));
        let mut pages = vec![0_u8; end.saturating_sub(first).div_ceil(PAGE)];
        // SAFETY: the range is inside the mapping, and the kernel writes a byte for each of its pages.
        let is_known = unsafe {
            libc::mincore((self.address + first) as *mut _, pages.len() * PAGE, pages.as_mut_ptr())
        } == 0;
        if !is_known || may_have_swapped() {
            return vec![bytes];
        }
        let (mut parts, mut start) = (Vec::new(), first);
        for run in pages.chunk_by(|one, next| one & 1 == next & 1) {
            let next = start + run.len() * PAGE;
            parts.extend((run[0] & 1 != 0).then(|| start.max(bytes.start)..next.min(end)));
            start = next;
        }
        parts
    }

    fn words(&mut self, offset: usize, count: usize) -> Option<&[AtomicU64]> {
        end_of_words(offset, count, self.size)?;
        // SAFETY: the words are aligned and inside the mapping, and atomics may change under us.
        Some(unsafe { std::slice::from_raw_parts((self.address + offset) as *const _, count) })
    }

    fn discard(&self, offset: usize, length: usize) -> io::Result<()> {
        end_of_words(offset, length / 8, self.size).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the range is inside the mapping, which is only ever read as atomics.
        check(unsafe {
            libc::madvise((self.address + offset) as *mut _, length, libc::MADV_REMOVE)
        })
        .map(drop)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}
