//! Putting right a system call whose end the timer's signal has changed.
//!
//! That signal never wakes a thread. But if a tick has met the thread in a call, and something else wakes it, the
//! kernel delivers our signal first, and goes by our handler when it decides whether the call is to fail.

use crate::abi::{self, IO_URING_ENTER};
use crate::signal_frame::Registers;
use crate::{stack_copy, sys};

const SYSCALL_BYTES: usize = 2;
const FUTEX: u32 = 202;

/// For a handler without `SA_RESTART`: makes the call fail that the kernel was about to restart for ours, unless it is
/// one that always restarts.
pub fn interrupt(registers: &mut Registers) {
    const WAITS_FOR_PRIORITY_LOCK: [usize; 3] = [6, 11, 13];
    let always_restarts = match registers.rax as u32 {
        abi::CLONE | abi::CLONE3 | abi::FORK | abi::VFORK | abi::EXECVE | abi::EXECVEAT => true,
        FUTEX => WAITS_FOR_PRIORITY_LOCK.contains(&(registers.rsi & 0x7f)),
        _ => false,
    };
    if registers.follow_system_call(registers.rip + SYSCALL_BYTES) && !always_restarts {
        (registers.rip, registers.rax) = (registers.rip + SYSCALL_BYTES, -sys::EINTR as usize);
    }
}

/// The number of the call that the thread has just made, where its code shows that, and the call is one that any
/// handler makes fail: a sleep that a stop or a debugger has broken, or a wait in `io_uring_enter`, which
/// runs the kernel's work for our timer.
pub fn number_of_sleep(registers: &Registers) -> Option<u32> {
    const LOAD_EAX: u8 = 0xb8;
    /// poll, select, pause, nanosleep, rt_sigsuspend, futex, clock_nanosleep, pselect6 and ppoll.
    const SLEEPS: [u32; 9] = [7, 23, 34, 35, 130, FUTEX, 230, 270, 271];
    let mut code = [0_u8; 64];
    let start = registers.rip.wrapping_sub(code.len());
    if !registers.follow_system_call(registers.rip) || stack_copy::read(start, &mut code)? < 64 {
        return None;
    }
    match code {
        [.., LOAD_EAX, low, high, 0, 0, 0x0f, 0x05] => {
            let number = u16::from_le_bytes([low, high]).into();
            (SLEEPS.contains(&number) || number == IO_URING_ENTER).then_some(number)
        }
        // liburing loads the number some way before its call, and always gives the size of a mask or of a timeout's arguments.
        [.., 0x0f, 0x05] if matches!(registers.r8_to_r15[1], 8 | 24) => {
            let mut words = code.array_windows().map(|&bytes| u32::from_le_bytes(bytes));
            words.find(|&word| word == IO_URING_ENTER)
        }
        _ => None,
    }
}

pub fn has_failed(registers: &Registers) -> bool {
    registers.rax == -sys::EINTR as usize && registers.follow_system_call(registers.rip)
}

/// Has the thread make that call again.
pub fn repeat(registers: &mut Registers, number: u32) {
    (registers.rip, registers.rax) = (registers.rip - SYSCALL_BYTES, number as usize);
}
