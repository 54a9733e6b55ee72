//! What the agent does about the system calls that glibc is about to make.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{self, THUNK_CODE, THUNK_WAY_BACK};
use crate::sample_abi::{News, Obstacle};
use crate::seccomp::Confinement;
use crate::{births, exec, handlers, sampling, stubs, sys, timing};

/// Where a thunk has the copy of its call after which a child comes to the agent.
pub const WAY_OF_BIRTH: usize = THUNK_CODE + 19;

/// No call from this number up is watched.
pub const NUMBERS: usize = 512;
/// A bit for each call that comes to [`intercept`]. glibc's `syscall` can make any.
pub static WATCHED: [u32; NUMBERS / 32] = {
    let numbers = [
        abi::ARCH_PRCTL,
        abi::CLONE,
        abi::CLONE3,
        abi::EXECVE,
        abi::EXECVEAT,
        abi::EXIT,
        abi::FORK,
        abi::IO_URING_ENTER,
        abi::MADVISE,
        abi::MPROTECT,
        abi::PRCTL,
        abi::PTRACE,
        abi::RT_SIGACTION,
        abi::RT_SIGPROCMASK,
        abi::SECCOMP,
        abi::SIGALTSTACK,
        abi::VFORK,
    ];
    let (mut bits, mut index) = ([0; NUMBERS / 32], 0);
    while index < numbers.len() {
        bits[numbers[index] as usize / 32] |= 1 << (numbers[index] % 32);
        index += 1;
    }
    bits
};

/// How `system_calls.s` goes on.
#[repr(C)]
pub struct Outcome {
    rax: usize,
    /// An offset in the thunk, or 0 if the call has been made.
    way: usize,
}

/// # Safety
/// These must be the program's own number and arguments.
pub unsafe extern "C" fn intercept(rax: usize, arguments: &[usize; 6]) -> Outcome {
    let (number, &[first, second, third, ..]) = (rax as u32, arguments);
    births::heed(number, [first, second, third]);
    let result = match number {
        abi::CLONE | abi::CLONE3 | abi::FORK | abi::VFORK if births::are_watched() => {
            return Outcome { rax, way: WAY_OF_BIRTH };
        }
        abi::EXECVE | abi::EXECVEAT => {
            sampling::before_leaving(News::EXECUTING, News::BYSTANDING);
            // SAFETY: the caller vouches for the arguments.
            Some(unsafe { exec::exec(number as usize, arguments) })
        }
        abi::PRCTL | abi::SECCOMP => {
            confine(number, arguments);
            None
        }
        // SAFETY: the caller vouches for the arguments.
        abi::RT_SIGACTION if births::are_watched() => unsafe { handlers::set_action(arguments) },
        // SAFETY: likewise.
        _ if sampling::is_on() => unsafe { mind_timers(number, arguments) },
        _ => None,
    };
    match result {
        Some(result) => Outcome { rax: result as usize, way: 0 },
        None => Outcome { rax, way: THUNK_WAY_BACK },
    }
}

/// Returns the call's result, if it has been made.
///
/// # Safety
/// These must be the program's own number and arguments.
#[inline(never)]
unsafe fn mind_timers(number: u32, arguments: &[usize; 6]) -> Option<isize> {
    const PTRACE_TRACEME: usize = 0;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        match number {
            abi::RT_SIGPROCMASK => return handlers::set_mask(arguments),
            abi::SIGALTSTACK => return handlers::set_stack(arguments),
            // This call does the kernel's work for our timer as it waits, and would then end early.
            abi::IO_URING_ENTER => {
                return sampling::pause(|| sys::call_for_program(number as usize, *arguments));
            }
            abi::EXIT => sampling::on_thread_exit(),
            abi::PTRACE if arguments[0] == PTRACE_TRACEME => sampling::stop(Some(Obstacle::Traced)),
            _ => {}
        }
    }
    None
}

/// Gives up whatever the program is about to forbid. That comes first, since a filter may reach all threads at once.
#[inline(never)]
fn confine(number: u32, arguments: &[usize; 6]) {
    let Some(confinement) = Confinement::asked_by(number, arguments) else { return };
    if confinement.forbids_ticks() && timing::OPEN_CALLS.load(Relaxed) != 0 {
        stubs::undo(|_| true);
    }
    if sampling::SYSTEM_CALLS.iter().any(|&number| confinement.forbids(number)) {
        sampling::stop(Some(Obstacle::Confined));
        sampling::wait_for_handlers();
    }
    confinement.impose();
}
