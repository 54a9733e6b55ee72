//! A process that was running before arcprof.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use procfs::process::{Process, StatFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::files::{Code, Files};
use super::process::{self, Status};
use super::space::Space;

/// A process as it is at one moment.
pub struct Running {
    pub pid: u32,
    /// A thread that is alive.
    pub tid: u32,
    pub program: Code,
    pub space: Arc<Space>,
    /// Just before any of this was read.
    pub time: u64,
}

impl Running {
    /// `number` is that of the process, or of one of its threads.
    pub fn find(number: u32, files: &Files) -> Result<Running> {
        let time = crate::sys::now();
        let Ok(status) = Status::of(number) else {
            bail!("there is no such process\n  `pgrep -a NAME` finds the pid of a program.")
        };
        let pid = status.pid();
        ensure!(pid != std::process::id(), "it is arcprof itself");
        let flags = Process::new(pid as i32).and_then(|process| process.stat()?.flags());
        ensure!(
            !flags.is_ok_and(|flags| flags.contains(StatFlags::PF_KTHREAD)),
            "it is a kernel thread\n  arcprof profiles programs. For the kernel, use perf."
        );
        let Some(tid) = process::live_thread(pid) else { bail!("it has ended") };
        let explain = |error: anyhow::Error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => match status.ids("Uid") {
                Some((user, _)) if user != nix::unistd::getuid().as_raw() => anyhow!(
                    "it belongs to another user (uid {user})\n  Run arcprof as that user, or with sudo."
                ),
                _ => anyhow!(
                    "permission denied, as it has more privileges than arcprof\n  Run arcprof with sudo."
                ),
            },
            Some(io::ErrorKind::NotFound) => anyhow!("it has ended"),
            _ => anyhow!("{error:#}\n  arcprof profiles x86_64 programs only."),
        };
        let program = process::open_executable(tid, files).map_err(explain)?;
        let space = Space::read(tid, files).map_err(|error| explain(error.into()))?;
        Ok(Running { pid, tid, program, space: Arc::new(space), time })
    }

    /// Each thread that is alive.
    pub fn threads(&self) -> impl Iterator<Item = (u32, Status)> {
        let all = process::threads(self.pid).filter_map(|tid| Some((tid, Status::of(tid).ok()?)));
        all.filter(|(_, status)| !status.has_ended())
    }

    /// Whether it knows itself by another pid than we do.
    pub fn is_foreign(&self) -> bool {
        Status::of(self.tid).is_ok_and(|status| status.inner_tid() != self.tid)
    }

    pub fn files(&self) -> impl Iterator<Item = &Code> {
        self.space.mappings().map(|mapping| &mapping.code)
    }
}

/// Tells whether a process lives, even once another has its pid.
pub enum PidFd {
    Descriptor(OwnedFd),
    /// Its folder in `/proc`, which takes longer to ask. Linux before 5.3 has nothing else.
    Folder(Process),
    Gone,
}

impl PidFd {
    pub fn of(pid: u32) -> PidFd {
        match Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Ok(descriptor)) => PidFd::Descriptor(descriptor),
            _ => Process::new(pid as i32).map_or(PidFd::Gone, PidFd::Folder),
        }
    }

    pub fn is_alive(&self) -> bool {
        match self {
            PidFd::Descriptor(fd) => {
                poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], 0_u8) != Ok(1)
            }
            PidFd::Folder(folder) => {
                folder.stat().is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
            }
            PidFd::Gone => false,
        }
    }
}
