//! System V shared memory, which a process can map by its id alone: with no path, no descriptor
//! and no answer from us. Each segment is marked for removal at once, so it ends with its last user.

use std::fs::File;
use std::io;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use nix::sched::{CloneFlags, setns};
use procfs::Current;

use super::check;
use super::memory::{Shared, end_of_words};

/// The top half of the keys, which the kernel shows in the names of mappings.
const TAG: u16 = 0x61c9;

/// Whether a mapping of this name is one of these segments.
pub fn is_ours(name: &str) -> bool {
    name.starts_with(&format!("/SYSV{TAG:04x}"))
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
        if segment.key >> 16 == i32::from(TAG) && segment.nattch == 0 && is_dead(segment.cpid) {
            let _ = remove(segment.shmid as i32);
        }
    }
}

pub struct Segment {
    pub id: u32,
    address: usize,
    size: usize,
}

impl Segment {
    /// `user` gets it, with these permissions.
    pub fn create(size: usize, user: u32, mode: u16, contents: &[u8]) -> io::Result<Segment> {
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | libc::SHM_NORESERVE | 0o600;
        let id = loop {
            let key = i32::from(TAG) << 16 | i32::from(super::random::<u16>()?);
            // SAFETY: it takes no address.
            match check(unsafe { libc::shmget(key, size.max(contents.len()), flags) }) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => break result?,
            }
        };
        let segment = Segment::open(id as u32);
        remove(id)?;
        let segment = segment?;
        // SAFETY: the segment is at least this long, and nobody else may use it yet.
        unsafe { (segment.address as *mut u8).copy_from(contents.as_ptr(), contents.len()) };
        let mut status = status(id)?;
        (status.shm_perm.uid, status.shm_perm.mode) = (user, mode);
        control(id, libc::IPC_SET, &mut status).map(|()| segment)
    }

    pub fn open(id: u32) -> io::Result<Segment> {
        // SAFETY: this makes a new mapping.
        let address = check(unsafe { libc::shmat(id as i32, null_mut(), 0) } as isize)? as usize;
        let mut segment = Segment { id, address, size: 0 };
        segment.size = status(id as i32)?.shm_segsz;
        Ok(segment)
    }
}

impl Shared for Segment {
    fn capacity(&self) -> usize {
        self.size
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
