//! Reading and writing another process's memory, code included, without stopping it.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::{fmt, io};

use anyhow::anyhow;
use nix::sys::ptrace::{self, Options};

use super::process::{self, Status};
use super::trace::thread;
use super::wakeups::Wakeups;

/// How many threads are tried, of a process whose threads come and go.
const ATTEMPTS: usize = 8;

/// The kernel lets nobody write to the code of another process, unless that is stopped.
#[derive(Debug)]
pub struct CodeIsReadOnly;

impl fmt::Display for CodeIsReadOnly {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            "the kernel forbids writing to a running process's code (proc_mem.force_override=never)",
        )
    }
}

impl std::error::Error for CodeIsReadOnly {}

/// The memory of one program. Nothing is written once its process has executed another.
pub struct Memory {
    tid: u32,
    file: File,
}

fn is_refusal(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}

impl Memory {
    /// `tid` is a thread of the process that is alive.
    pub fn open(tid: u32) -> anyhow::Result<Memory> {
        Memory::of_thread(tid).map_err(|error| {
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            match scope.as_deref().map(str::trim) {
                Ok(scope @ ("1" | "2" | "3"))
                    if error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    anyhow!(
                        "its memory may not be opened while kernel.yama.ptrace_scope is {scope}"
                    )
                }
                _ => anyhow!("cannot open its memory: {error}"),
            }
        })
    }

    fn of_thread(tid: u32) -> io::Result<Memory> {
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Memory { tid, file })
    }

    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> anyhow::Result<()> {
        self.write_each(&[(address, bytes)])
    }

    /// Writes at each address in turn, even where the process itself may not.
    pub fn write_each(&self, writes: &[(u64, &[u8])]) -> anyhow::Result<()> {
        let write_to = |memory: &Memory| {
            writes.iter().try_for_each(|&(address, bytes)| memory.file.write_all_at(bytes, address))
        };
        let mut result = write_to(self);
        if !result.as_ref().is_err_and(is_refusal) {
            return Ok(result?);
        }
        // From Linux 7.1, only a tracer may write to read-only pages.
        for attempt in 0..ATTEMPTS {
            let traced = Memory::of_thread(self.thread_to_trace(attempt));
            // Having opened that, this shows it to be the same program, and the address to be good.
            writes.iter().try_for_each(|&(address, _)| self.read::<u8>(address).map(drop))?;
            result = traced.and_then(|traced| as_tracer(traced.tid, || write_to(&traced)));
            if result.is_ok() {
                break;
            }
        }
        result.map_err(|error| match is_refusal(&error) {
            true => CodeIsReadOnly.into(),
            false => anyhow::Error::new(error).context("cannot trace it, as writing code requires"),
        })
    }

    /// A signal that a process ignores still wakes it, if the thread that the signal is addressed to
    /// is traced. That is nearly always the main thread, so the others come first.
    fn thread_to_trace(&self, attempt: usize) -> u32 {
        let mut threads: Vec<_> = process::threads(self.tid).take(ATTEMPTS).collect();
        let first = threads.len().min(1);
        threads.rotate_left(first);
        threads.get(attempt).or(threads.last()).copied().unwrap_or(self.tid)
    }
}

/// Runs `work` in a thread that traces `tid`. Detaching would have to stop the tracee, so the thread
/// ends instead, and the kernel then lets the tracee go with any signal that it has met meanwhile.
fn as_tracer(tid: u32, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    let trace = || {
        let tracer = nix::unistd::gettid().as_raw() as u32;
        let result = ptrace::seize(thread(tid), Options::empty()).map_err(io::Error::from);
        let result = result.and_then(|()| work());
        if let Ok(signal) = ptrace::getsiginfo(thread(tid)) {
            Wakeups::default().hide(tid, Some(signal.si_signo));
        }
        (tracer, result)
    };
    let (tracer, result) = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, trace)?;
        io::Result::Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    // A thread can be joined a moment before the kernel has finished with it.
    while Status::of(tid).is_ok_and(|status| status.number("TracerPid") == tracer) {
        std::thread::yield_now();
    }
    result
}
