//! Standing in front of the program's signal handlers, so that they notice nothing of the timers or the stubs.
//!
//! The timers' handler blocks nothing. If it did, the kernel would wake another thread for a signal that comes at the same
//! tick, such as the program's own `SIGPROF`. So the program's signals can arrive on top of ours, and on our
//! stack. The kernel has `arcprof_on_signal` for every handler, and that moves each frame to where it would
//! have been, with the registers that it would have had.
//!
//! A further signal can interrupt that move. So a delivery can always begin again, and the later one does it
//! for both.

use core::ptr::null;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::handlers::{Handler, SA_ONSTACK, SA_RESTART, SIG_IGN, die, entry, has_raw_handler};
use crate::restart::{self, BrokenSleep};
use crate::sampling::IS_EXPOSED;
use crate::signal_frame::{Frame, RED_ZONE, Registers, SAMPLED_IN_USER};
use crate::threads::{Thread, is_on};
use crate::{copies, faults, handlers, sampling, side_stacks};

unsafe extern "C" {
    static arcprof_enter_handler: u8;
}

/// The frame of the signal whose handler was about to begin, if that is what these registers are of.
fn frame_at_entry(registers: &Registers) -> Option<&'static Frame> {
    let is_delivered = registers.rip == entry() && registers.rdx == registers.rsp + 8;
    // SAFETY: the kernel enters a handler with its stack pointer at the frame.
    is_delivered.then(|| unsafe { &*(registers.rsp as *const Frame) })
}

/// The top of the stack of ours that has this address.
fn top_of(address: usize, thread: Option<&Thread>) -> Option<usize> {
    let timers = thread.map(Thread::own_stack).filter(|stack| stack.contains(&address));
    timers.map(|stack| stack.end).or_else(|| side_stacks::top_of(address))
}

/// The frame of the signal that we were about to deliver, or were delivering on a stack of ours, when this one came.
/// That can begin again.
fn frame_under(frame: &Frame, thread: Option<&Thread>) -> Option<&'static Frame> {
    // The last instructions for a timer have taken the return address off its frame.
    let lowest = frame.registers.rsp.wrapping_sub(8);
    frame_at_entry(&frame.registers).or_else(|| frame.noted_frame(lowest..top_of(lowest, thread)?))
}

fn sample(timer: &Frame, thread: &Thread) {
    let mut registers = &timer.registers;
    while let Some(earlier) = frame_at_entry(registers) {
        registers = &earlier.registers;
    }
    if !is_on(&thread.own_stack(), registers.rsp) {
        sampling::take(timer, registers, thread);
    }
}

/// For a timer's signal that has come alone.
#[inline(never)]
fn on_timer(timer: &mut Frame, thread: &Thread) {
    sample(timer, thread);
    // A tick can also meet a thread as it returns from a handler, to a call that has failed for that one.
    if let Some(sleep) = BrokenSleep::of(&timer.registers)
        && thread.interrupted_at.load(Relaxed) != sleep.end
        && !has_raw_handler()
    {
        sleep.repeat(&mut timer.registers);
    }
}

/// Moves a frame that is on a stack of ours to where it would be without us, and returns it. Any frames under it
/// whose handlers have yet to begin are moved first. `thread` is given if the timers' stack is to stay hidden.
fn settle(frame: &Frame, thread: Option<&Thread>) -> *mut Frame {
    let settled = top_of(frame.address(), thread).and_then(|_| move_out(frame, thread));
    let settled = settled.map_or(frame.address(), |moved| moved.address()) as *mut Frame;
    if let Some(thread) = thread {
        // SAFETY: its handler has yet to begin.
        let Frame { registers, stack, .. } = unsafe { &mut *settled };
        if restart::has_failed(registers) {
            thread.interrupted_at.store(registers.rip, Relaxed);
        }
        if !thread.own_stack().contains(&(settled as usize)) {
            *stack = thread.shown_to_handler();
        }
    }
    settled
}

fn move_out(frame: &Frame, thread: Option<&Thread>) -> Option<&'static Frame> {
    let mut context = frame;
    while let Some(thread) = thread
        && let Some(timer) = frame_under(context, Some(thread)).filter(|under| under.is_of_timer())
    {
        sample(timer, thread);
        context = timer;
    }
    // SAFETY: that is a frame.
    let earlier = frame_under(context, thread).map(|earlier| unsafe { &*settle(earlier, thread) });
    let interrupted = earlier.map_or(context.registers.rsp, Frame::address);
    let stack_pointer = side_stacks::own_stack_pointer(interrupted)?;

    let flags = Handler::of(frame.details.number as usize).flags();
    let asked = thread.map_or(0..0, Thread::asked_stack);
    let enters = flags & SA_ONSTACK != 0 && !asked.is_empty() && !is_on(&asked, stack_pointer);
    let top = if enters { asked.end } else { stack_pointer.wrapping_sub(RED_ZONE) };
    let place = context.place_below(top);
    // The kernel would kill the process for a frame that overflows the alternate stack.
    let overflows = (enters || is_on(&asked, stack_pointer)) && !is_on(&asked, place);
    if top_of(stack_pointer.wrapping_sub(1), thread).is_some() || overflows {
        return None;
    }
    // SAFETY: that is where the kernel would have put it.
    let moved = unsafe { context.copy_to(place, frame) };
    if let Some(earlier) = earlier {
        moved.return_to_handler(entry(), earlier);
    } else if context.is_of_timer()
        && context.details.overrun.load(SeqCst) != SAMPLED_IN_USER
        && flags & SA_RESTART == 0
    {
        restart::interrupt(&mut moved.registers);
    }
    Some(moved)
}

/// Takes the place of the program's handler, and has its arguments.
unsafe extern "C" fn on_fault_in_stub(number: u32, details: usize, context: usize) {
    // SAFETY: the program has given that address as a handler, and a frame has its context after one word.
    unsafe {
        let handler: extern "C" fn(u32, usize, usize) =
            core::mem::transmute(Handler::of(number as usize).address());
        faults::handle((context - 8) as *mut Frame, || handler(number, details, context));
    }
}

/// How `signals.s` goes on.
#[repr(C)]
pub struct Delivery {
    /// 0 if there is nothing more to do.
    handler: usize,
    /// Null if the handler is to run where we are.
    frame: *const Frame,
}

/// `context` is a handler's third argument, and `frame` its first stack pointer.
///
/// # Safety
/// They must be.
pub unsafe extern "C" fn deliver(number: u32, frame: *mut Frame, context: usize) -> Delivery {
    let handler = Handler::of(number as usize).address();
    let mut delivery =
        Delivery { handler: if handler > SIG_IGN { handler } else { 0 }, frame: null() };
    // Otherwise it was not the kernel that called, but a handler which was installed in our place.
    if context != frame as usize + 8 {
        return delivery;
    }
    // SAFETY: the caller vouches for it.
    let frame = unsafe { &mut *frame };
    let thread = frame.stack.owner();
    if frame.is_of_timer() {
        thread.map_or_else(sampling::give_up_thread, |thread| on_timer(frame, thread));
        delivery.handler = 0;
    } else if handler == 0 && !handlers::is_watched_fault(number as usize) {
        die();
    } else if handler == 0 && !(frame.is_of_fault() && copies::concern(frame)) {
        handlers::raise_by_default(frame);
    } else if handler != SIG_IGN {
        // SAFETY: that is a frame.
        let frame = unsafe { &*settle(frame, thread.filter(|_| !IS_EXPOSED.load(Relaxed))) };
        if frame.stack.addresses().contains(&frame.address()) {
            side_stacks::stay_on(frame.stack.addresses());
        }
        if copies::concern(frame) {
            delivery.handler = &raw const arcprof_enter_handler as usize;
        } else if faults::is_in_stub(frame) {
            delivery.handler = on_fault_in_stub as *const () as usize;
        }
        delivery.frame = frame;
    }
    delivery
}
