//! Holding a process at its exec or its birth by ptrace, or being its tracer for a moment.
//!
//! No tracee ever depends on us: if arcprof dies, the kernel lets each go on as it was.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::process::Status;
use super::wakeups::Wakeups;
use crate::sys::wait::{Resume, resume};
use crate::sys::{OrLog, spawn};

/// How long a woken tracee is given to get a CPU.
const WAKING: Duration = Duration::from_millis(100);

pub fn thread(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

/// Runs `work` in a thread that traces `tid`. Detaching would have to stop the tracee, so the thread
/// ends instead, and the kernel then lets the tracee go with any signal that it has met meanwhile.
pub fn briefly(tid: u32, work: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let mut result = Ok(());
    let tracer = spawn::in_bare_thread(|| match ptrace::seize(thread(tid), Options::empty()) {
        Ok(()) => {
            result = work();
            hide_wakeup(tid);
        }
        Err(error) => result = Err(error.into()),
    })?;
    // The kernel lets go a moment later. Until it has, our wait for children could find the tracee.
    while Status::of(tid).is_ok_and(|status| status.number("TracerPid") == tracer) {
        std::thread::yield_now();
    }
    result
}

/// If a signal that the tracee ignores has woken it, has its system call go on.
fn hide_wakeup(tid: u32) {
    let began = Instant::now();
    loop {
        let is_due = Status::of(tid).is_ok_and(|status| status.has_ignored_signal_pending());
        if let Ok(signal) = ptrace::getsiginfo(thread(tid)) {
            return Wakeups::default().hide(tid, Some(signal.si_signo));
        }
        if !is_due || began.elapsed() > WAKING {
            return;
        }
        std::thread::yield_now();
    }
}

/// Why a tracee waits for [`Tracer::resume`].
pub enum Stop {
    /// It is about to run a new program's first instruction.
    Exec { by_main_thread: bool },
    /// It is a new process, and has run nothing yet.
    Born { parent: u32 },
    /// It has just made a process.
    Forked { child: u32 },
    /// It is about to end, and the other threads of its process may go on.
    Leaving,
    /// It is entering or leaving a system call.
    SystemCall,
    /// It has stopped for job control, and needs no resuming.
    Suspended,
}

#[derive(Default)]
pub struct Tracer {
    /// How each tracee was last resumed.
    tracees: HashMap<u32, Resume>,
    releasing: HashSet<u32>,
    wakeups: Wakeups,
}

impl Tracer {
    /// Traces a thread up to its exec, and with `descendants` all that it goes on to start.
    pub fn seize(&mut self, tid: u32, descendants: bool) -> io::Result<()> {
        let mut options = Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD;
        if descendants {
            options |= Options::PTRACE_O_TRACEFORK
                | Options::PTRACE_O_TRACEVFORK
                | Options::PTRACE_O_TRACECLONE
                | Options::PTRACE_O_TRACEEXIT;
        }
        ptrace::seize(thread(tid), options)?;
        self.tracees.insert(tid, Resume::Freely);
        Ok(())
    }

    /// Lets go of a running tracee, as soon as it can be stopped.
    pub fn release(&mut self, tid: u32) {
        if self.tracees.contains_key(&tid) && ptrace::interrupt(thread(tid)).is_ok() {
            self.releasing.insert(tid);
        }
    }

    pub fn on_end(&mut self, tid: u32) {
        self.tracees.remove(&tid);
        self.releasing.remove(&tid);
        self.wakeups.forget(tid);
    }

    pub fn resume(&mut self, tid: u32, how: Resume) {
        self.pass(tid, how, 0);
    }

    fn pass(&mut self, tid: u32, how: Resume, signal: i32) {
        match how {
            Resume::Untraced => self.on_end(tid),
            Resume::Listening => {}
            Resume::Freely | Resume::UntilSystemCall => {
                self.tracees.insert(tid, how);
            }
        }
        let how = match how {
            Resume::Freely if self.wakeups.watches(tid) => Resume::UntilSystemCall,
            how => how,
        };
        // This fails only for a tracee that has been killed meanwhile.
        resume(tid, how, signal).or_log("resume a tracee");
    }

    /// Deals with a trap, or says why the caller should.
    pub fn on_trap(&mut self, tid: u32, signal: i32, event: i32) -> Option<Stop> {
        let is_system_call = signal == libc::SIGTRAP | 0x80;
        let pending = if event == 0 && !is_system_call { signal } else { 0 };
        if self.releasing.contains(&tid) {
            self.pass(tid, Resume::Untraced, pending);
            return None;
        }
        if event == libc::PTRACE_EVENT_EXEC {
            let former = ptrace::getevent(thread(tid)).map_or(tid, |former| former as u32);
            self.on_end(former);
            return Some(Stop::Exec { by_main_thread: former == tid });
        }
        let known = self.tracees.get(&tid).copied();
        let newborn = known.is_none().then(|| Status::of(tid).ok()).flatten();
        if let Some(process) = newborn.filter(|status| status.pid() == tid) {
            return Some(Stop::Born { parent: process.parent() });
        }
        if is_system_call {
            self.wakeups.on_system_call(tid);
            if matches!(known, Some(Resume::UntilSystemCall)) {
                return Some(Stop::SystemCall);
            }
        }
        if matches!(event, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK) {
            return Some(Stop::Forked { child: ptrace::getevent(thread(tid)).unwrap_or(0) as u32 });
        }
        let ends_alone =
            || ptrace::getregs(thread(tid)).is_ok_and(|r| r.orig_rax as i64 == libc::SYS_exit);
        if event == libc::PTRACE_EVENT_EXIT && ends_alone() {
            return Some(Stop::Leaving);
        }
        if event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP {
            self.pass(tid, Resume::Listening, 0);
            return Some(Stop::Suspended);
        }
        if pending != 0 || event == libc::PTRACE_EVENT_STOP {
            self.wakeups.hide(tid, (pending != 0).then_some(pending));
        }
        self.pass(tid, known.unwrap_or(Resume::Freely), pending);
        None
    }
}

#[cfg(test)]
mod tests {
    use arcprof_testkit::{Folder, Talk};
    use nix::sys::signal::{Signal, kill};

    use super::*;

    #[test]
    fn a_brief_trace_hides_an_ignored_signal_and_delivers_a_handled_one() {
        let folder = Folder::new("/dev/null");
        let mut listener = Talk::start(folder.also("gcc src/listener.c -o listener"), "./listener");
        assert_eq!(listener.hear(), "0 0");
        let pid = listener.pid();
        let is_asleep = || Status::of(pid).unwrap().field("State").starts_with('S');
        for (signal, expected) in [(Signal::SIGWINCH, "0 0"), (Signal::SIGUSR1, "1 1")] {
            while !is_asleep() {}
            let pester = || {
                kill(thread(pid), signal)?;
                while ptrace::getsiginfo(thread(pid)).is_err() {}
                Ok(())
            };
            briefly(pid, pester).unwrap();
            assert_eq!(listener.ask(""), expected, "{signal}");
        }
    }
}
