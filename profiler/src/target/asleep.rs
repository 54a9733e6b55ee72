//! Looking at a sleeping thread without waking it.
//!
//! `/proc/TID/syscall` has no frame pointer, so the unwinder works that out from the function's code, and
//! checks that a return address is there.

use super::memory;

const STACK_BYTES: usize = 64 << 10;

/// Its stack pointer, its instruction pointer, and the memory from the first up. `None` if it can run, or if
/// we may not trace it.
pub fn peek(tid: u32) -> Option<(u64, u64, Vec<u8>)> {
    let (top, instruction) = pointers(tid)?;
    Some((top, instruction, memory::copy(tid, top, STACK_BYTES)?))
}

/// Its stack pointer and where it will go on, unless it can run.
pub fn pointers(tid: u32) -> Option<(u64, u64)> {
    let line = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = line.split_whitespace().rev();
    let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (instruction, top) = (number()?, number()?);
    Some((top, instruction))
}
