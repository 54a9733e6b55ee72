//! What sampling by timers needs of the kernel.

use std::io;
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::time::{ClockId, clock_getres};
use nix::unistd::ForkResult;

/// The time between two of the kernel's ticks, by which its coarse clocks move.
pub fn tick_ns() -> io::Result<u64> {
    Ok(Duration::from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?).as_nanos() as u64)
}

/// Makes those of the agent's system calls that a seccomp filter may forbid. Returns 0 or an error number.
fn make_calls() -> i32 {
    let (mut timer, setting, null) = (0_i32, [0_u64; 4], 0_usize);
    let mut event = [0_i32; 16];
    event[3] = libc::SIGEV_NONE;
    // SAFETY: these are a `sigevent`, a timer's id and an `itimerspec`, and the other calls are given no memory.
    let has_failed = unsafe {
        // The agent can do without this one, as long as it is not killed for it.
        libc::syscall(libc::SYS_process_vm_readv, libc::getpid(), null, null, null, null, null);
        libc::syscall(libc::SYS_sigaltstack, null, null) < 0
            || libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_THREAD_CPUTIME_ID,
                &raw const event,
                &raw mut timer,
            ) < 0
            || libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const setting, null) < 0
            || libc::syscall(libc::SYS_timer_delete, timer) < 0
    };
    if has_failed { nix::errno::Errno::last_raw() } else { 0 }
}

/// Fails if those calls are refused. A filter may kill for them, so a child tries them.
pub fn try_out() -> io::Result<()> {
    // SAFETY: the child makes only system calls, and never returns.
    let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? else {
        // Such a death is to leave no core file.
        let _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: nothing of the parent's may be flushed or dropped here.
        unsafe { libc::_exit(make_calls()) }
    };
    match waitpid(child, None)? {
        WaitStatus::Exited(_, 0) => Ok(()),
        WaitStatus::Exited(_, error) => Err(io::Error::from_raw_os_error(error)),
        _ => Err(io::Error::other("a seccomp filter kills for their system calls")),
    }
}
