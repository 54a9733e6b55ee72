//! Copying a sampled thread's stack, whose end is not known, without ever faulting.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::PAGE;
use crate::sample_abi::{CHAIN, STACK_BYTES, SampleHead};
use crate::signal_frame::Registers;
use crate::sys;
use crate::threads::Thread;

/// Copies as much as can be read, and returns its length. `None` if the system call for that is refused.
pub fn read(from: usize, to: &mut [u8]) -> Option<usize> {
    let (ours, theirs) = ([to.as_mut_ptr() as usize, to.len()], [from, to.len()]);
    // The main thread may have ended, and then its id has no memory.
    let arguments =
        [sys::gettid() as usize, &raw const ours as usize, 1, &raw const theirs as usize, 1];
    // SAFETY: the kernel writes only to `to`.
    match unsafe { sys::attempt(sys::PROCESS_VM_READV, arguments) } {
        Err(sys::EFAULT) => Some(0),
        result => result.ok(),
    }
}

struct Reader<'a> {
    thread: &'a Thread,
    stack_pointer: usize,
}

impl Reader<'_> {
    fn read(&self, from: usize, to: &mut [u8]) -> usize {
        read(from, to).unwrap_or_else(|| self.read_directly(from, to))
    }

    /// For where that call is refused. Another thread may unmap anything at any time, except this one's stack.
    fn read_directly(&self, from: usize, to: &mut [u8]) -> usize {
        let top = self.thread.stack_top.load(Relaxed);
        let reach = self.thread.stack_reach.load(Relaxed);
        let is_on_own_stack = top.wrapping_sub(self.stack_pointer) <= reach;
        let end =
            if is_on_own_stack { top } else { (self.stack_pointer | (PAGE - 1)).wrapping_add(1) };
        let length = to.len().min(end.saturating_sub(from));
        // SAFETY: these bytes are in the stack that the thread is using, which stays mapped.
        let Some(bytes) = (unsafe { sys::borrow::<u8>(from, length) }) else { return 0 };
        for (to, byte) in to.iter_mut().zip(bytes) {
            *to = *byte;
        }
        length
    }

    /// The caller's frame pointer and the return address, in the frame at this address.
    fn frame_at(&self, base: usize, copy: &[u8]) -> Option<[usize; 2]> {
        let copied =
            copy.get(base.checked_sub(self.stack_pointer)?..).and_then(<[u8]>::first_chunk);
        let mut frame = copied.copied().unwrap_or([0_u8; 16]);
        if copied.is_none() && self.read(base, &mut frame) < frame.len() {
            return None;
        }
        let words = u128::from_le_bytes(frame);
        Some([words as usize, (words >> 64) as usize])
    }
}

/// Fills in the stack and the chain of a sample of the calling thread.
pub fn fill(
    (head, stack): (&mut SampleHead, &mut [u8; STACK_BYTES]),
    registers: &Registers,
    thread: &Thread,
) {
    let reader = Reader { thread, stack_pointer: registers.rsp };
    // On another stack, that end is out of reach or below the start.
    let wanted = thread.stack_top.load(Relaxed).wrapping_sub(registers.rsp).min(STACK_BYTES);
    let length = reader.read(registers.rsp, &mut stack[..wanted]).min(STACK_BYTES);
    head.stack_bytes = length as u32;

    (head.chain[0], head.chain_length) = (registers.rip as u64, 1);
    // A shorter copy has the whole stack.
    let mut base = if length == STACK_BYTES { registers.rbp } else { 0 };
    for index in 1..CHAIN {
        let Some([caller, return_address]) = reader.frame_at(base, stack) else { break };
        (head.chain[index], head.chain_length) = (return_address as u64, index as u32 + 1);
        if caller <= base {
            break;
        }
        base = caller;
    }
}
