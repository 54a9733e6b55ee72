//! Signals that meet a thread in the copy of a function.
//!
//! The handler is shown the program's own address, and the thread goes back to the copy from whatever address the
//! handler leaves. It may never return, so the recorder is told where the thread has left the code, and again where
//! it has come back.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{DEPARTURE, GRANULE, Origins, PAGE, RESUMPTION, StubFile, TAG_SHIFT};
use crate::faults::{Origin, origin_in};
use crate::handlers::Handler;
use crate::signal_frame::Frame;
use crate::stubs::file_of;
use crate::{arena, handlers, rows, stubs, sys};

unsafe extern "C" {
    static arcprof_resume: u8;
}

pub fn concern(frame: &Frame) -> bool {
    !frame.is_of_missing_code() && file_of(frame.registers.rip).is_some()
}

/// What the thread stands for at this address, with its offset among the stubs if it is in a copy.
fn locate(file: &StubFile, address: usize) -> (Origin, usize) {
    const JUMP: u8 = 0xe9;
    if let Some(origin) = origin_in(file, address) {
        return (origin, address - file.start as usize);
    }
    let in_place = Origin { address, pushed_bytes: 0, is_counting: false };
    // SAFETY: it is code that the thread is about to run, and a jump has its distance after it.
    let target = unsafe {
        if (address as *const u8).read() != JUMP {
            return (in_place, 0);
        }
        let distance = ((address + 1) as *const i32).read_unaligned();
        (address + 5).wrapping_add_signed(distance as isize)
    };
    // A patch may be on an island, far from the instruction that it stands for.
    match origin_in(file, target)
        .filter(|_| target as u64 >= file.start + u64::from(file.copies_at))
    {
        Some(door) => (Origin { is_counting: false, ..door }, target - file.start as usize),
        None => (in_place, 0),
    }
}

/// The copy of the instruction at this address. The granules are in the order of their origins.
fn copy_of(file: &StubFile, address: usize) -> Option<usize> {
    let table = (file.start + file.code_bytes) as *const Origins;
    let (first, end) = (file.copies_at as usize / GRANULE, file.sidings_at as usize / GRANULE);
    // SAFETY: the stubs are followed by an entry for each of their granules.
    let granules = unsafe { core::slice::from_raw_parts(table.add(first), end - first) };
    let linked = (address as u64).wrapping_sub(file.bias);
    let before = granules.partition_point(|origins| origins.first_address() < linked);
    let start = file.start as usize + (first + before.saturating_sub(1)) * GRANULE;
    let origins = (start..file.start as usize + end * GRANULE)
        .map_while(|byte| Some((byte, origin_in(file, byte)?)));
    let mut candidates = origins.take_while(|(_, origin)| origin.address <= address);
    let stands_for_address =
        |origin: &Origin| origin.address == address && origin.pushed_bytes == 0;
    candidates
        .find(|(_, origin)| stands_for_address(origin) && !origin.is_counting)
        .map(|(byte, _)| byte)
}

fn note(kind: u64, address: usize, offset: usize) {
    rows::count(address as u64, kind << TAG_SHIFT | offset as u64);
}

/// Prepares the frame of a signal whose handler is about to begin. Returns that handler, or 0 if the signal is to
/// end the process.
pub extern "C" fn interrupt(frame: &mut Frame) -> usize {
    let actual = frame.registers.rip;
    let handler = Handler::of(frame.details.number as usize).address();
    let Some(file) = file_of(actual) else { return handler };
    let (origin, offset) = locate(&file, actual);
    note(DEPARTURE, origin.address, offset);
    // Elsewhere the registers are not the program's, and the stubs' unwind rule serves.
    let pushed_bytes = if frame.is_of_fault() || !origin.is_counting {
        frame.move_fault(origin.address);
        frame.registers.rsp += origin.pushed_bytes;
        origin.pushed_bytes
    } else {
        0
    };
    if handler != 0 {
        let restorer = core::mem::replace(&mut frame.restorer, &raw const arcprof_resume as usize);
        frame.notes = [actual, frame.registers.rip, frame.registers.rsp, pushed_bytes, restorer];
        return handler;
    }
    if !handlers::raise_by_default(frame) {
        // The instruction faults again.
        frame.registers.rip = actual;
        frame.registers.rsp -= pushed_bytes;
    }
    0
}

/// For a handler that has sent the thread elsewhere. It may have put a call in, as some schedulers and collectors do,
/// and a patch may cover the address that it was shown. `top` is the stack pointer that it was shown.
fn keep_way_back(frame: &Frame, actual: usize, shown: usize, top: usize) {
    let lowest = frame.registers.rsp;
    // Otherwise it has left the function, or has gone to another stack and will come back by another signal.
    let Some(bytes) = top.checked_sub(lowest).filter(|&bytes| bytes <= PAGE) else { return };
    // SAFETY: it is the thread's own stack.
    let pushed = unsafe { sys::borrow::<AtomicUsize>(lowest, bytes / 8) }.unwrap_or_default();
    if let Some(word) = pushed.iter().find(|word| word.load(Relaxed) == shown) {
        word.store(actual, Relaxed);
        if let Some(header) = arena::header() {
            header.has_been_diverted.store(1, Relaxed);
        }
    } else if !frame.is_of_fault() {
        // It can't have known where the thread was, so it has no way on but by that address.
        stubs::before_change(shown as u64, 1);
    }
}

/// For when that handler has returned. Returns the program's own way out of a handler.
pub extern "C" fn resume(frame: &mut Frame) -> usize {
    let [actual, shown, top, pushed_bytes, restorer] = frame.notes;
    let is_as_shown = frame.registers.rip == shown;
    if !is_as_shown && actual != shown && pushed_bytes == 0 {
        keep_way_back(frame, actual, shown, top);
    }
    let registers = &mut frame.registers;
    if is_as_shown {
        registers.rip = actual;
        registers.rsp -= pushed_bytes;
    }
    if let Some(file) = file_of(registers.rip) {
        // Another file may have taken that one's place unheard. Where a filter forbids asking, that is not supposed.
        if !is_as_shown && sys::is_readable(file.start as usize) && !stubs::is_patched(&file) {
            return restorer;
        } else if !is_as_shown {
            registers.rip = copy_of(&file, registers.rip).unwrap_or(registers.rip);
        }
        let (origin, offset) = locate(&file, registers.rip);
        note(RESUMPTION, origin.address, offset);
    }
    restorer
}
