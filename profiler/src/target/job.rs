//! Standing between the program and whoever started arcprof: signals and job control.

use nix::sys::signal::{Signal, raise};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::sys::OrLog;
use crate::sys::signals::{self, Witness};
use crate::sys::wait::Ending;

pub struct Job {
    pub pid: u32,
    /// Once the program has ended.
    pub status: Option<Ending>,
    witness: Option<Witness>,
    /// The terminal has asked the job to stop.
    suspending: bool,
    stopped: bool,
}

impl Job {
    pub fn new(pid: u32) -> Job {
        Job {
            pid,
            status: None,
            witness: Witness::start().or_log("watch the process group"),
            suspending: false,
            stopped: false,
        }
    }

    /// Makes sure that the program gets, exactly once, a signal that arcprof got.
    pub fn relay(&mut self, signal: &siginfo) {
        let number = signal.ssi_signo as i32;
        // SIGPIPE from our own writes, for one.
        if number == libc::SIGCHLD || signal.ssi_pid == std::process::id() {
            return;
        }
        let to_group =
            self.witness.as_mut().is_some_and(|witness| witness.also_got(signal.ssi_signo));
        let in_group = getpgid(Some(Pid::from_raw(self.pid as i32))) == Ok(getpgrp());
        // What the program sent to its parent is not for the program.
        if self.status.is_none() && !(to_group && in_group) && signal.ssi_pid != self.pid {
            signals::pass_on(self.pid, signal).or_log("pass a signal on");
        }
        match number {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.suspending = true,
            libc::SIGCONT => (self.suspending, self.stopped) = (false, false),
            _ => {}
        }
        self.follow_suit();
    }

    pub fn on_stop(&mut self, pid: u32) {
        self.stopped |= pid == self.pid;
        self.follow_suit();
    }

    /// The shell waits for arcprof, so arcprof stops when Ctrl-Z has stopped the program.
    fn follow_suit(&mut self) {
        if self.suspending && (self.stopped || self.status.is_some()) {
            (self.suspending, self.stopped) = (false, false);
            raise(Signal::SIGSTOP).or_log("stop with the program");
        }
    }

    pub fn on_end(&mut self, pid: u32, status: Ending) {
        self.witness.take_if(|witness| witness.pid() == pid);
        if pid == self.pid && self.status.is_none() {
            self.status = Some(status);
            if let Some(witness) = self.witness.take() {
                witness.dismiss();
            }
        }
    }
}
