//! A tracee is woken even by a signal that it ignores, and calls like `epoll_wait` would then fail
//! with EINTR. This has the kernel restart them instead.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;

use super::process::Status;
use super::trace::thread;
use crate::sys::OrLog;

const ERESTARTNOHAND: i64 = 514;

/// A restart waits the whole timeout again, so frequent signals could keep it from ever ending.
/// These are the threads in such a restart, and when its time is up.
#[derive(Default)]
pub struct Wakeups(HashMap<u32, Instant>);

fn failed_with(registers: &Registers, error: i32) -> bool {
    registers.orig_rax as i64 >= 0 && registers.rax as i64 == -i64::from(error)
}

fn timeout(registers: &Registers) -> Option<Duration> {
    let is_epoll =
        matches!(registers.orig_rax as i64, libc::SYS_epoll_wait | libc::SYS_epoll_pwait);
    u64::try_from(registers.r10 as i32).ok().filter(|_| is_epoll).map(Duration::from_millis)
}

impl Wakeups {
    /// For a thread that has stopped with a signal, or with none because its process got SIGCONT.
    pub fn hide(&mut self, tid: u32, signal: Option<i32>) {
        let Ok(mut registers) = ptrace::getregs(thread(tid)) else { return };
        let ignores = |signal| Status::of(tid).is_ok_and(|status| status.ignores(signal));
        let is_ignored = LazyCell::new(|| signal.is_none_or(ignores));
        if self.watches(tid) && !*is_ignored {
            // Its handler will run, and the call then fails as it would have anyway.
            return self.forget(tid);
        }
        // An interrupted close has freed its descriptor all the same.
        let can_restart = registers.orig_rax as i64 != libc::SYS_close;
        if !(failed_with(&registers, libc::EINTR) && can_restart && *is_ignored) {
            return;
        }
        let now = Instant::now();
        let is_due = |timeout| *self.0.entry(tid).or_insert(now + timeout) <= now;
        if timeout(&registers).is_some_and(is_due) {
            self.forget(tid);
            registers.rax = 0;
        } else {
            registers.rax = -ERESTARTNOHAND as u64;
        }
        ptrace::setregs(thread(tid), registers).or_log("restart a system call");
    }

    /// Whether we need to see the thread's system calls, to know when its wait is over.
    pub fn watches(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    pub fn on_system_call(&mut self, tid: u32) {
        // On the way in, the result is always ENOSYS.
        let goes_on = |registers: Registers| {
            timeout(&registers).is_some()
                && (failed_with(&registers, libc::ENOSYS) || failed_with(&registers, libc::EINTR))
        };
        if self.watches(tid) && !ptrace::getregs(thread(tid)).is_ok_and(goes_on) {
            self.forget(tid);
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.0.remove(&tid);
    }
}
