//! Starting a program that waits, before its exec, until it is let go. Or starting a helper or a bare thread.

use std::ffi::{CStr, CString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::ForkResult;

use super::account::Account;
use super::signals::Inherited;

/// A child that exits without running the program, if this is dropped before `release`.
pub struct Child {
    pub pid: u32,
    gate: PipeWriter,
    failure: PipeReader,
}

/// A copy of the descriptor with a number of at least `lowest`.
pub fn duplicate(file: BorrowedFd, lowest: i32) -> io::Result<OwnedFd> {
    let copy = fcntl(file, FcntlArg::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// While this lives, the children of the calling thread run their programs at the same addresses every time.
pub struct FixedAddresses {
    before: libc::c_int,
}

fn personality(persona: libc::c_int) -> Option<libc::c_int> {
    // SAFETY: it takes no address, and only changes what later execs do.
    Some(unsafe { libc::personality((persona as libc::c_uint).into()) })
        .filter(|&before| before != -1)
}

impl FixedAddresses {
    /// `None` if a seccomp filter forbids it.
    pub fn begin() -> Option<FixedAddresses> {
        const ONLY_ASKS: libc::c_int = -1;
        let before = personality(personality(ONLY_ASKS)? | libc::ADDR_NO_RANDOMIZE)?;
        Some(FixedAddresses { before })
    }
}

impl Drop for FixedAddresses {
    fn drop(&mut self) {
        personality(self.before);
    }
}

/// `inherit` stays open in the program.
pub fn suspended(
    path: &CStr,
    arguments: &[CString],
    environment: &[CString],
    inherit: Option<BorrowedFd>,
    signals: Inherited,
    account: Option<&Account>,
) -> io::Result<Child> {
    let pointers = |strings: &[CString]| -> Vec<_> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (arguments, environment) = (pointers(arguments), pointers(environment));
    let (mut gate_exit, gate) = io::pipe()?;
    let (failure, mut failure_entry) = io::pipe()?;
    // SAFETY: the child makes only system calls, and never returns.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(Child { pid: child.as_raw() as u32, gate, failure });
    }
    drop(gate);
    if gate_exit.read_exact(&mut [0]).is_ok() {
        if let Some(file) = inherit {
            let _ = fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()));
        }
        signals.restore();
        if account.is_none_or(|account| account.assume().is_ok()) {
            // SAFETY: both arrays end with a null, and their strings are alive.
            unsafe { libc::execve(path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
        }
        let _ = failure_entry.write_all(&nix::errno::Errno::last_raw().to_ne_bytes());
    }
    // SAFETY: nothing of the parent's may be flushed or dropped here.
    unsafe { libc::_exit(127) }
}

impl Child {
    pub fn release(&mut self) -> io::Result<()> {
        self.gate.write_all(&[1])
    }

    /// Why the exec failed, if it did. To be asked once the child has ended.
    pub fn exec_error(&mut self) -> Option<io::Error> {
        let mut number = [0; 4];
        self.failure.read_exact(&mut number).ok()?;
        Some(io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }
}

/// Runs `work` in a child that has its own session and name, so that no signal which is meant for us
/// reaches it. The child drops `ours`. No thread may have been started.
pub fn apart<T>(name: &CStr, ours: T, work: impl FnOnce()) -> io::Result<T> {
    // SAFETY: there is one thread, so the child may do anything.
    if unsafe { nix::unistd::fork() }?.is_parent() {
        return Ok(ours);
    }
    drop(ours);
    if nix::unistd::setsid().and_then(|_| nix::sys::prctl::set_name(name)).is_ok() {
        work();
    }
    // SAFETY: nothing of the parent's may be flushed or dropped here.
    unsafe { libc::_exit(0) }
}

/// Runs `work` in a thread that ends the instant it returns, where one of glibc's would first tidy up.
/// Returns that thread's id, of which the kernel may still be disposing.
pub fn in_bare_thread(mut work: impl FnMut()) -> io::Result<u32> {
    use nix::sched::{CloneFlags as Flags, clone};
    let shared = Flags::CLONE_VM | Flags::CLONE_FS | Flags::CLONE_FILES | Flags::CLONE_SIGHAND;
    let flags = shared | Flags::CLONE_SYSVSEM | Flags::CLONE_THREAD | Flags::CLONE_VFORK;
    let run = || {
        work();
        0
    };
    // SAFETY: this thread sleeps until that one has ended, so that one may use its thread-local
    // storage and whatever `work` borrows. The stack is far more than a few system calls need.
    Ok(unsafe { clone(Box::new(run), &mut vec![0; 256 << 10], flags, None) }?.as_raw() as u32)
}

/// The environment as arcprof got it, with any duplicate or malformed entries.
pub fn environment() -> Vec<CString> {
    unsafe extern "C" {
        static environ: *const *const libc::c_char;
    }
    // SAFETY: the array ends with a null, and arcprof never changes its environment.
    unsafe {
        let entries = (0..).map(|at| *environ.add(at)).take_while(|entry| !entry.is_null());
        entries.map(|entry| CStr::from_ptr(entry).to_owned()).collect()
    }
}
