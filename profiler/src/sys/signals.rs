//! Taking every signal through a descriptor, and telling which were sent to the whole group.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{ForkResult, Pid};

use super::check;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, and the program must inherit what arcprof was given.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    note
};

/// Returns whether it was ignored before.
fn set_ignored(signal: i32, ignored: bool) -> bool {
    let disposition = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, disposition) == libc::SIG_IGN }
}

/// The signal state that arcprof started with.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    child_was_ignored: bool,
}

impl Inherited {
    /// Safe to call between fork and exec.
    pub(super) fn restore(&self) {
        set_ignored(libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed));
        set_ignored(libc::SIGCHLD, self.child_was_ignored);
        let _ = self.mask.thread_set_mask();
    }
}

pub struct Signals {
    queue: SignalFd,
    pub inherited: Inherited,
}

impl Signals {
    /// Blocks every signal for good. Must come before any thread is started.
    pub fn take_over() -> io::Result<Signals> {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let inherited = Inherited { mask, child_was_ignored: set_ignored(libc::SIGCHLD, false) };
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Signals { queue: SignalFd::with_flags(&SigSet::all(), flags)?, inherited })
    }

    pub fn next(&self) -> Option<siginfo> {
        self.queue.read_signal().ok().flatten()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// Sends a signal on, with its value if it was queued with one.
pub fn pass_on(pid: u32, signal: &siginfo) -> io::Result<()> {
    let (pid, number) = (pid as i32, signal.ssi_signo as i32);
    // SAFETY: the value is only a number to the kernel.
    check(unsafe {
        match signal.ssi_code {
            libc::SI_QUEUE => {
                libc::sigqueue(pid, number, libc::sigval { sival_ptr: signal.ssi_ptr as *mut _ })
            }
            _ => libc::kill(pid, number),
        }
    })
    .map(drop)
}

/// An idle process in our process group, which nobody has reason to signal alone. A signal that
/// it got too went to the whole group, so the program has had it already.
pub struct Witness {
    pid: Pid,
    line: UnixStream,
}

impl Witness {
    /// Signals must be blocked already.
    pub fn start() -> io::Result<Witness> {
        let (line, theirs) = UnixStream::pair()?;
        // Linux before 5.9 can't close them all in one call.
        let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
        let descriptors: Vec<_> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
        // SAFETY: the child makes only system calls, and never returns.
        match unsafe { nix::unistd::fork() }? {
            ForkResult::Parent { child } => Ok(Witness { pid: child, line }),
            ForkResult::Child => testify(theirs.as_raw_fd(), &descriptors),
        }
    }

    pub fn also_got(&mut self, signal: u32) -> bool {
        let mut answer = [0];
        let asked = self.line.write_all(&[signal as u8]);
        asked.and_then(|()| self.line.read_exact(&mut answer)).is_ok() && answer == [1]
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Only for a witness that has not been waited for yet.
    pub fn dismiss(self) {
        let _ = nix::sys::signal::kill(self.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(self.pid, None);
    }
}

fn testify(line: i32, descriptors: &[i32]) -> ! {
    // SAFETY: these calls are given only locals, and the process uses nothing of its parent's.
    unsafe {
        // Another name, so that `pkill arcprof` does not look like a signal to the group.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::dup2(line, 0);
        for &descriptor in descriptors.iter().filter(|&&descriptor| descriptor != 0) {
            _ = libc::close(descriptor);
        }
        let mut byte = 0_u8;
        while libc::read(0, (&raw mut byte).cast(), 1) == 1 {
            let mut wanted = std::mem::zeroed();
            libc::sigaddset(&raw mut wanted, byte.into());
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            byte = u8::from(libc::sigtimedwait(&wanted, std::ptr::null_mut(), &at_once) > 0);
            libc::write(0, (&raw const byte).cast(), 1);
        }
        libc::_exit(0)
    }
}
