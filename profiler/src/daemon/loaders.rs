//! Holding a program a second time, when its loader opens libc.
//!
//! An exec is held while the process still has its old program, so that is too early to put anything
//! into the new one. Every process that opens a marked file waits for the gate, so a libc is marked only
//! from such an exec until its loader has come.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{Fanotify, MarkFlags, MaskFlags};

use crate::elf::Stamp;
use crate::sys::OrLog;

/// Each takes one of the gate's descriptors.
const MOST_MARKED: usize = 32;

struct Awaited {
    libc: Stamp,
    /// An exec that has failed brings no loader.
    deadline: Instant,
}

#[derive(Default)]
pub struct Loaders {
    /// By pid.
    awaited: HashMap<u32, Awaited>,
    marked: HashMap<Stamp, File>,
}

fn mark(fanotify: &Fanotify, flags: MarkFlags, place: &File) -> nix::Result<()> {
    let path = format!("/proc/thread-self/fd/{}", place.as_raw_fd());
    fanotify.mark(flags, MaskFlags::FAN_OPEN_PERM, AT_FDCWD, Some(Path::new(&path)))
}

impl Loaders {
    pub fn expect(
        &mut self,
        fanotify: &Fanotify,
        pid: u32,
        libc: &Path,
        deadline: Instant,
    ) -> io::Result<()> {
        // A real open of a marked file would wait for this very thread.
        let place = File::options().read(true).custom_flags(libc::O_PATH).open(libc)?;
        let libc = Stamp::of(&place.metadata()?);
        if !self.marked.contains_key(&libc) {
            if self.marked.len() >= MOST_MARKED {
                return Err(io::Error::other("too many are awaited"));
            }
            mark(fanotify, MarkFlags::FAN_MARK_ADD, &place)?;
            self.marked.insert(libc, place);
        }
        self.awaited.insert(pid, Awaited { libc, deadline });
        Ok(())
    }

    /// Whether this process, which is opening a marked file, was awaited.
    pub fn arrive(&mut self, pid: u32) -> bool {
        self.awaited.remove(&pid).is_some()
    }

    /// Takes away the marks that nobody needs. Returns when that is next due.
    pub fn tidy(&mut self, fanotify: &Fanotify) -> Option<Instant> {
        let now = Instant::now();
        self.awaited.retain(|_, awaited| now < awaited.deadline);
        let is_idle =
            |libc: &Stamp, _: &mut File| self.awaited.values().all(|awaited| awaited.libc != *libc);
        for (_, place) in self.marked.extract_if(is_idle) {
            mark(fanotify, MarkFlags::FAN_MARK_REMOVE, &place).or_log("unmark a libc");
        }
        self.awaited.values().map(|awaited| awaited.deadline).min()
    }
}
