//! Looking at a sleeping thread without waking it.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

const STACK_BYTES: usize = 64 << 10;

/// Its stack pointer, its instruction pointer, and the memory from the first up. `None` if it can run, or if
/// we may not trace it.
pub fn peek(tid: u32) -> Option<(u64, u64, Vec<u8>)> {
    let line = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = line.split_whitespace().rev();
    let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (instruction, top) = (number()?, number()?);
    let (mut stack, theirs) =
        (vec![0; STACK_BYTES], RemoteIoVec { base: top as usize, len: STACK_BYTES });
    let ours = &mut [IoSliceMut::new(&mut stack)];
    let length = process_vm_readv(Pid::from_raw(tid as i32), ours, &[theirs]).ok()?;
    stack.truncate(length);
    Some((top, instruction, stack))
}
