//! Showing a handler the program's own address for a fault in an instruction that a stub runs in its place.

use crate::abi::{GRANULE, Origins, StubFile};
use crate::signal_frame::Frame;
use crate::stubs;

/// What an instruction of a stub stands for.
pub struct Origin {
    pub address: usize,
    /// How much more the stub has on the stack.
    pub pushed_bytes: usize,
    pub is_counting: bool,
}

pub fn origin_in(file: &StubFile, address: usize) -> Option<Origin> {
    let offset = address.wrapping_sub(file.start as usize);
    if offset >= file.code_bytes as usize {
        return None;
    }
    let (table, byte) = ((file.start + file.code_bytes) as *const Origins, offset % GRANULE);
    // SAFETY: the stubs are followed by an entry for each of their granules.
    let origins = unsafe { table.add(offset / GRANULE).read() };
    (origins.first != 0).then(|| Origin {
        address: file.bias.wrapping_add(origins.address(byte)) as usize,
        pushed_bytes: origins.pushed_bytes(byte),
        is_counting: origins.is_counting(byte),
    })
}

pub fn origin_of(address: usize) -> Option<Origin> {
    stubs::all().find_map(|mapped| origin_in(&mapped.file(), address))
}

pub fn is_in_stub(frame: &Frame) -> bool {
    frame.is_of_fault() && origin_of(frame.registers.rip).is_some()
}

/// Runs the program's handler for such a fault. It may have the thread try the instruction again, or go on with
/// the next. A patch may cover both of those, so the thread goes back to the stub for them.
///
/// # Safety
/// The frame must be that of a signal which is being delivered, and nothing else may refer to it.
pub unsafe fn handle(frame: *mut Frame, handler: impl FnOnce()) {
    const LONGEST_INSTRUCTION: usize = 15;
    // SAFETY: the caller vouches for the frame, which the handler has done with when it returns.
    unsafe {
        let in_stub = (*frame).registers.rip;
        let Some(origin) = origin_of(in_stub) else { return handler() };
        (*frame).move_fault(origin.address);
        (*frame).registers.rsp += origin.pushed_bytes;
        handler();

        let registers = &mut (*frame).registers;
        let skipped = registers.rip.wrapping_sub(origin.address);
        if skipped <= LONGEST_INSTRUCTION
            && let Some(next) = origin_of(in_stub + skipped)
            && next.address == registers.rip
        {
            registers.rip = in_stub + skipped;
            registers.rsp -= next.pushed_bytes;
        }
    }
}
