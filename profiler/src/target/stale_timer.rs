//! Keeping glibc's `SIGPROF` timer from killing the program that a `-pg` process has just executed.
//!
//! The timer outlives an exec, and its handler does not. If the tracer dies at any step here, the process
//! goes on by itself.
//!
//! One write of the registers sends the process through a `syscall; ret` in its own loader.

use std::io;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;

use super::files::{Code, Files};
use super::process::{self, Status};
use super::space::Space;
use super::trace::{Stop, Tracer, thread};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::sys::OrLog;
use crate::sys::wait::{self, Change, Resume};
use crate::x86::{RETURN, SYSCALL};

/// Twice the timer's interval. A program that uses this much CPU time would have met the signal anyway.
const DOOMED_NS: u64 = 20_000_000;
/// The time between two looks at a tracee doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// The code segment of a 64-bit program.
const USER_CS: u64 = 0x33;

/// Whether a tracee has stopped for a timer's `SIGPROF` that it has no handler for.
pub fn is_about_to_kill(tid: u32) -> bool {
    let is_tick = |details: libc::siginfo_t| {
        (details.si_signo, details.si_code) == (libc::SIGPROF, libc::SI_KERNEL)
    };
    ptrace::getsiginfo(thread(tid)).is_ok_and(is_tick)
        && Status::of(tid).is_ok_and(|status| !status.handles(libc::SIGPROF))
}

/// A process that this thread traces. The kernel lets it go when the thread ends.
pub struct Rescue {
    pid: u32,
    tracer: Tracer,
    /// It has been asked to stop.
    is_interrupted: bool,
}

impl Rescue {
    /// For a process that has yet to return from its exec.
    pub fn begin(pid: u32) -> io::Result<Rescue> {
        let mut tracer = Tracer::default();
        tracer.seize(pid, false)?;
        // Without real-time priority we can come late. A stop would then end its `epoll_wait` with `EINTR`.
        let is_interrupted =
            !Status::of(pid).is_ok_and(|status| status.field("State").starts_with('S'));
        if is_interrupted {
            ptrace::interrupt(thread(pid))?;
        }
        Ok(Rescue { pid, tracer, is_interrupted })
    }

    /// Stops the timer, or else drops its signals. The thread must end after this.
    pub fn finish(mut self) -> io::Result<()> {
        if !self.is_interrupted {
            return self.drop_signals();
        }
        let Some(Change::Trapped { signal, event }) = wait::for_own_tracee(true)? else {
            return Ok(());
        };
        // A kernel that preempts itself lets us in before it reports the exec, and that stop uses up our request.
        if event == libc::PTRACE_EVENT_EXEC {
            ptrace::interrupt(thread(self.pid))?;
            self.pass(signal, event, Resume::Freely);
            return self.finish();
        }
        let is_interrupt = (signal, event) == (libc::SIGTRAP, libc::PTRACE_EVENT_STOP);
        match is_interrupt.then(|| self.aim_at_setitimer()).flatten() {
            Some(at_entry) => self.make_call(at_entry),
            None => {
                self.pass(signal, event, Resume::Freely);
                self.drop_signals()
            }
        }
    }

    /// Lets the tracee go on from a trap, unless that is at a system call. Returns whether it is.
    fn pass(&mut self, signal: i32, event: i32, how: Resume) -> bool {
        if event == 0 && is_about_to_kill(self.pid) {
            self.tracer.resume(self.pid, how);
            return false;
        }
        match self.tracer.on_trap(self.pid, signal, event) {
            Some(Stop::SystemCall) => return true,
            Some(Stop::Suspended) | None => {}
            Some(Stop::Exec { .. } | Stop::Born { .. } | Stop::Forked { .. } | Stop::Leaving) => {
                self.tracer.resume(self.pid, how)
            }
        }
        false
    }

    /// If the process is at its first instruction, has it first call `setitimer` and then return there.
    /// Returns the registers that it had.
    fn aim_at_setitimer(&self) -> Option<Registers> {
        let (tracee, files) = (thread(self.pid), Files::default());
        let before = ptrace::getregs(tracee).ok()?;
        let is_in_exec = matches!(before.orig_rax as i64, libc::SYS_execve | libc::SYS_execveat);
        if !is_in_exec || before.rax != 0 || before.cs != USER_CS {
            return None;
        }
        // A seccomp filter might kill for the call, but a `-pg` program is about to make it anyway.
        if Status::of(self.pid).ok()?.number("Seccomp") != 0
            && !process::open_executable(self.pid, &files).ok()?.instrumented
        {
            return None;
        }
        let space = Space::read(self.pid, &files).ok()?;
        let first = space.at(RuntimeAddr(before.rip)).into_iter();
        let mut mappings = first.chain(space.mappings());
        let call = mappings.find_map(|mapping| {
            let address = mapping.runtime(call_and_return(&mapping.code)?)?;
            mapping.addresses.contains(&address.0).then_some(address.0)
        })?;
        // Below the stack pointer: a `struct itimerval` of zeros, and then the return address.
        let words = [0, 0, 0, 0, before.rip];
        let zeros = before.rsp - size_of_val(&words) as u64;
        for (address, word) in (zeros..).step_by(8).zip(words) {
            ptrace::write(tracee, address as ptrace::AddressType, word as i64).ok()?;
        }
        let registers = Registers {
            rip: call,
            rsp: before.rsp - 8,
            rax: libc::SYS_setitimer as u64,
            rdi: libc::ITIMER_PROF as u64,
            rsi: zeros,
            // A program's entry takes this for a function to call at exit, unless it is null.
            rdx: 0,
            ..before
        };
        ptrace::setregs(tracee, registers).or_log("stop glibc's timer").map(|()| before)
    }

    /// Follows the process through that call, and gives it its registers back.
    fn make_call(mut self, at_entry: Registers) -> io::Result<()> {
        // It stops on the way in, and on the way out.
        for _ in 0..2 {
            self.tracer.resume(self.pid, Resume::UntilSystemCall);
            loop {
                let Some(Change::Trapped { signal, event }) = wait::for_own_tracee(true)? else {
                    return Ok(());
                };
                if self.pass(signal, event, Resume::UntilSystemCall) {
                    break;
                }
            }
        }
        ptrace::setregs(thread(self.pid), at_entry)?;
        // The timer may have fired on the way.
        while Status::of(self.pid)?.is_due(libc::SIGPROF) {
            self.tracer.resume(self.pid, Resume::UntilSystemCall);
            let Some(Change::Trapped { signal, event }) = wait::for_own_tracee(true)? else {
                return Ok(());
            };
            if event != 0 || signal != libc::SIGPROF {
                self.pass(signal, event, Resume::Freely);
                return self.drop_signals();
            }
        }
        self.tracer.resume(self.pid, Resume::Untraced);
        Ok(())
    }

    /// Goes on until the program has taken care of the signal, or would have met it with no arcprof too.
    fn drop_signals(mut self) -> io::Result<()> {
        let used_ns = |pid| process::total_cpu_ns(pid).unwrap_or(u64::MAX);
        let (doomed_at, mut pause) = (used_ns(self.pid).saturating_add(DOOMED_NS), SHORTEST_PAUSE);
        loop {
            match wait::for_own_tracee(false)? {
                Some(Change::Trapped { signal, event }) => {
                    if self.pass(signal, event, Resume::Freely) {
                        self.tracer.resume(self.pid, Resume::Freely);
                    }
                    pause = SHORTEST_PAUSE;
                }
                Some(Change::Ended(_) | Change::Stopped) => return Ok(()),
                None => {
                    let status = Status::of(self.pid)?;
                    let is_safe = status.handles(libc::SIGPROF) || status.ignores(libc::SIGPROF);
                    if is_safe || used_ns(self.pid) >= doomed_at {
                        return Ok(());
                    }
                    std::thread::sleep(pause);
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
            }
        }
    }
}

/// A place in the file's code at which a system call is followed by a return.
fn call_and_return(code: &Code) -> Option<ElfAddr> {
    const MOST_BYTES: u64 = 4 << 20;
    let addresses = code.main_code()?.addresses.clone();
    let text = code.read(addresses.start..addresses.end.min(addresses.start + MOST_BYTES));
    let offset = memchr::memmem::find(&text, &[SYSCALL[0], SYSCALL[1], RETURN])?;
    Some(ElfAddr(addresses.start + offset as u64))
}
