//! Waiting for children and resuming tracees. nix's versions can't express real-time signals.

use std::io;

use super::check;

#[derive(Clone, Copy)]
pub struct Ending {
    /// As a shell would report it.
    pub status: u32,
    pub signal: Option<u32>,
}

pub enum Change {
    Ended(Ending),
    Stopped,
    /// A tracee has stopped. `event` is a `PTRACE_EVENT`, or 0.
    Trapped {
        signal: i32,
        event: i32,
    },
}

fn waitid(kind: libc::idtype_t, id: u32, flags: i32) -> io::Result<libc::siginfo_t> {
    let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::__WALL;
    // SAFETY: zero is a valid siginfo_t, which the kernel then fills in.
    unsafe {
        let mut info = std::mem::zeroed();
        check(libc::waitid(kind, id, &raw mut info, flags)).map(|_| info)
    }
}

/// The next change in any child or tracee. Fails with `ECHILD` when there are none left.
pub fn next_change() -> io::Result<Option<(u32, Change)>> {
    change_with(libc::WNOHANG)
}

/// The same for the one process that the calling thread traces.
pub fn for_own_tracee(blocks: bool) -> io::Result<Option<Change>> {
    let flags = libc::__WNOTHREAD | if blocks { 0 } else { libc::WNOHANG };
    Ok(change_with(flags)?.map(|(_, change)| change))
}

fn change_with(flags: i32) -> io::Result<Option<(u32, Change)>> {
    // A trap is only looked at: collecting it would drop its signal if we were killed next.
    let mut info = waitid(libc::P_ALL, 0, flags | libc::WNOWAIT)?;
    // SAFETY: waitid fills in the fields of SIGCHLD, or leaves them zero.
    let fields = |info: &libc::siginfo_t| unsafe { (info.si_pid() as u32, info.si_status()) };
    // An exec's trap has no signal, and ptrace refuses a thread that took over its leader's id
    // until that trap is collected.
    let is_exec = fields(&info).1 >> 8 == libc::PTRACE_EVENT_EXEC;
    if fields(&info).0 != 0 && (info.si_code != libc::CLD_TRAPPED || is_exec) {
        info = waitid(libc::P_PID, fields(&info).0, flags | libc::WNOHANG)?;
    }
    let (pid, status) = fields(&info);
    let change = match info.si_code {
        libc::CLD_EXITED => Change::Ended(Ending { status: status as u32, signal: None }),
        libc::CLD_KILLED | libc::CLD_DUMPED => {
            Change::Ended(Ending { status: 128 + status as u32, signal: Some(status as u32) })
        }
        libc::CLD_TRAPPED => Change::Trapped { signal: status & 0xff, event: status >> 8 },
        _ => Change::Stopped,
    };
    Ok((pid != 0).then_some((pid, change)))
}

#[derive(Clone, Copy)]
pub enum Resume {
    Freely = libc::PTRACE_CONT as isize,
    UntilSystemCall = libc::PTRACE_SYSCALL as isize,
    /// Stay stopped for job control.
    Listening = libc::PTRACE_LISTEN as isize,
    Untraced = libc::PTRACE_DETACH as isize,
}

/// Lets a stopped tracee go on, and delivers `signal` to it unless that is 0.
pub fn resume(tid: u32, how: Resume, signal: i32) -> io::Result<()> {
    // SAFETY: none of these requests touches our memory.
    check(unsafe { libc::ptrace(how as _, tid, 0_usize, signal as usize) }).map(drop)
}
