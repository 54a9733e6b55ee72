//! Putting right a system call whose end the timer's signal has changed.
//!
//! That signal never wakes a thread. But if a tick has met the thread in a call, and something else wakes it, the
//! kernel delivers our signal first, and goes by our handler when it decides whether the call is to fail.

use crate::signal_frame::Registers;
use crate::{stack_copy, sys};

const SYSCALL_BYTES: usize = 2;
const FUTEX: u32 = 202;

/// For a handler without `SA_RESTART`: makes the call fail that the kernel was about to restart for ours, if it is one
/// that can wait without end. Any other is made again, as if the signal had come just before it.
pub fn interrupt(registers: &mut Registers) {
    /// The system calls that open, read, write, splice, control or lock a file, use a socket or a message queue, or wait for a
    /// child, for entropy or for several futexes.
    const WAITS: [u16; 36] = [
        0, 1, 2, 16, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 61, 72, 73, 85, 242, 243, 247,
        257, 275, 276, 278, 288, 295, 296, 299, 307, 318, 327, 328, 437, 449,
    ];
    const WAITS_FOR_PRIORITY_LOCK: [usize; 3] = [6, 11, 13];
    let can_fail = match registers.rax as u32 {
        FUTEX => !WAITS_FOR_PRIORITY_LOCK.contains(&(registers.rsi & 0x7f)),
        number => WAITS.iter().any(|&wait| u32::from(wait) == number),
    };
    if can_fail && registers.follow_system_call(registers.rip + SYSCALL_BYTES) {
        (registers.rip, registers.rax) = (registers.rip + SYSCALL_BYTES, -sys::EINTR as usize);
    }
}

pub fn has_failed(registers: &Registers) -> bool {
    registers.rax == -sys::EINTR as usize && registers.follow_system_call(registers.rip)
}

fn read<const N: usize>(address: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (stack_copy::read(address, &mut bytes)? == N).then_some(bytes)
}

/// The number of the call from which the thread has come back, if the code before that shows it. From glibc 2.41 on, the
/// calls that can be cancelled share two places, and their number is an argument on the stack.
fn number_of_call(registers: &Registers) -> Option<u32> {
    const REACH: usize = 32;
    let on_stack = |offset| read(registers.rsp + offset).map(u32::from_le_bytes);
    match read::<7>(registers.rcx.wrapping_sub(7))? {
        // mov $number, %eax
        [0xb8, number @ .., 0x0f, 0x05] => Some(u32::from_le_bytes(number)),
        // mov offset(%rsp), %rax
        [0x48, 0x8b, 0x44, 0x24, offset @ 0..0x80, 0x0f, 0x05] => on_stack(usize::from(offset)),
        // `__syscall_cancel_arch` ends in mov %r11, 8(%rsp), and its caller has mov offset(%rsp), %rsi.
        [0x4c, 0x89, 0x5c, 0x24, 0x08, 0x0f, 0x05] => {
            let caller = usize::from_le_bytes(read(registers.rsp)?);
            read::<REACH>(caller.wrapping_sub(REACH))?.windows(5).find_map(|code| match *code {
                [0x48, 0x8b, 0x74, 0x24, offset @ 0..0x80] => on_stack(8 + usize::from(offset)),
                _ => None,
            })
        }
        _ => None,
    }
}

/// A sleep that any handler ends. Without one, the kernel goes on with it after a stop or a debugger's visit.
pub struct BrokenSleep {
    /// The address after its `syscall`.
    pub end: usize,
    number: u32,
}

impl BrokenSleep {
    /// If the thread's call has failed, or is about to, and its code shows which call that is.
    pub fn of(registers: &Registers) -> Option<BrokenSleep> {
        /// It fails once a handler has returned, since that makes the kernel forget what to restart.
        const RESTART_SYSCALL: usize = 219;
        /// poll, select, pause, nanosleep, rt_sigsuspend, futex, clock_nanosleep, pselect6 and ppoll.
        const SLEEPS: [u32; 9] = [7, 23, 34, 35, 130, FUTEX, 230, 270, 271];
        let is_resuming = registers.rax == RESTART_SYSCALL
            && registers.follow_system_call(registers.rip + SYSCALL_BYTES);
        if !is_resuming && !has_failed(registers) {
            return None;
        }
        let (end, number) = (registers.rcx, number_of_call(registers)?);
        SLEEPS.contains(&number).then_some(BrokenSleep { end, number })
    }

    /// Has the thread make the call again.
    pub fn repeat(self, registers: &mut Registers) {
        (registers.rip, registers.rax) = (self.end - SYSCALL_BYTES, self.number as usize);
    }
}
