//! Standing in front of the program's signal handlers, so that they notice nothing of the timers or the stubs.
//!
//! The timers' handler blocks nothing. If it did, the kernel would wake another thread for a signal that comes at the same
//! tick, such as the program's own `SIGPROF`. So the program's signals can arrive on top of ours, and on our
//! stack. The kernel has `arcprof_on_signal` for every handler, and that moves each frame to where it would
//! have been, with the registers that it would have had.

use core::ptr::null;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{RT_SIGACTION, RT_SIGPROCMASK, SIGALTSTACK};
use crate::restart::{self, BrokenSleep};
use crate::sampling::IS_EXPOSED;
use crate::signal_frame::{Frame, RED_ZONE, Registers, SAMPLED_IN_USER, TIMER_SIGNAL};
use crate::threads::{Stack, Thread, is_on};
use crate::{faults, sampling, side_stacks, sys};

unsafe extern "C" {
    static arcprof_signal_return: u8;
}

const SIG_IGN: usize = 1;
const SA_SIGINFO: usize = 4;
const SA_RESTORER: usize = 0x0400_0000;
const SA_ONSTACK: usize = 0x0800_0000;
const SA_RESTART: usize = 0x1000_0000;
const SA_NODEFER: usize = 0x4000_0000;
const SA_RESETHAND: usize = 0x8000_0000;
const MASK_BYTES: usize = 8;
const TIMER_BIT: u64 = 1 << (TIMER_SIGNAL - 1);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// A handler of the program's, and some of its flags in the bits that no address has.
#[derive(Clone, Copy)]
struct Handler(usize);

/// By signal. Each is stored before the kernel is told, and stays when the signal is later ignored.
static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

impl Handler {
    const FLAGS: [usize; 3] = [SA_SIGINFO, SA_ONSTACK, SA_RESTART];
    const FIRST_FLAG: usize = 61;
    /// Its mask has the timers' signal, which the kernel's does not.
    const MASKS_TIMER: usize = 1 << 60;

    fn new(action: &Action) -> Handler {
        let mut word =
            action.handler | (Handler::MASKS_TIMER * usize::from(action.mask & TIMER_BIT != 0));
        for (index, flag) in Handler::FLAGS.into_iter().enumerate() {
            word |= usize::from(action.flags & flag != 0) << (Handler::FIRST_FLAG + index);
        }
        Handler(word)
    }

    fn of(number: usize) -> Handler {
        Handler(HANDLERS.get(number).map_or(0, |handler| handler.load(SeqCst)))
    }

    fn address(self) -> usize {
        self.0 & (Handler::MASKS_TIMER - 1)
    }

    fn flags(self) -> usize {
        let mut flags = 0;
        for (index, flag) in Handler::FLAGS.into_iter().enumerate() {
            flags |= flag * (self.0 >> (Handler::FIRST_FLAG + index) & 1);
        }
        flags
    }
}

fn entry() -> usize {
    let address;
    // SAFETY: it only computes an address. The compiler would compare with a slot of the GOT, which nobody fills.
    unsafe {
        core::arch::asm!("lea {}, [rip + arcprof_on_signal]", out(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// Takes the timers' signal, in a new program or process. A process can be born without its parent's handlers.
pub fn open() -> Option<()> {
    let flags = SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_RESTART | SA_NODEFER;
    let restorer = &raw const arcprof_signal_return as usize;
    let (ours, mut old) =
        (Action { handler: entry(), flags, restorer, mask: 0 }, Action::default());
    let arguments = [TIMER_SIGNAL, &raw const ours as usize, &raw mut old as usize, MASK_BYTES];
    // SAFETY: these are two actions.
    unsafe { sys::persist(RT_SIGACTION as usize, arguments) }?;
    if old.handler != entry() {
        HANDLERS[TIMER_SIGNAL].store(Handler::new(&old).0, SeqCst);
    }
    Some(())
}

/// Makes an `rt_sigaction` in the program's place, unless that is better left to the kernel.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(never)]
pub unsafe fn set_action(&[number, new, old, mask_bytes, ..]: &[usize; 6]) -> Option<isize> {
    let number = number as u32 as usize;
    let home = HANDLERS.get(number).filter(|_| mask_bytes == MASK_BYTES)?;
    let asked = match new {
        0 => None,
        // SAFETY: the kernel would read it too.
        _ => Some(*unsafe { sys::borrow::<Action>(new, 1) }?.first()?),
    };
    let (mut before, mut given) = (Handler::of(number), asked);
    let is_of_timers = number == TIMER_SIGNAL && sampling::is_on();
    let is_taken = |action: &Action| {
        // The program may have read our entry by a raw system call.
        let is_handler = action.handler > SIG_IGN && action.handler != entry();
        (is_handler || is_of_timers) && sampling::is_own_memory()
    };
    if let Some(action) = asked.filter(is_taken) {
        before = Handler(home.swap(Handler::new(&action).0, SeqCst));
        let mask = if sampling::is_on() { action.mask & !TIMER_BIT } else { action.mask };
        let ours = Action { handler: entry(), flags: action.flags | SA_SIGINFO, mask, ..action };
        given = (!is_of_timers).then_some(ours);
    }
    let given = given.as_ref().map_or(0, |action| &raw const *action as usize);
    // SAFETY: the kernel checks `old`, and has then filled it in.
    unsafe {
        let result = sys::call_for_program(RT_SIGACTION as usize, [number, given, old, MASK_BYTES]);
        if result == 0 && old != 0 {
            let mut action = (old as *const Action).read_unaligned();
            let has_been_reset = action.handler == 0 && action.flags & SA_RESETHAND != 0;
            if action.handler == entry() || has_been_reset && before.address() > SIG_IGN {
                action.handler = if has_been_reset { 0 } else { before.address() };
                action.mask |= TIMER_BIT * u64::from(before.0 & Handler::MASKS_TIMER != 0);
                action.flags = action.flags & !SA_SIGINFO | before.flags() & SA_SIGINFO;
                (old as *mut Action).write_unaligned(action);
            }
        }
        Some(result)
    }
}

/// Makes an `rt_sigprocmask` in the program's place, if it would block the timers' signal. A wait with another mask
/// would then be ended by that.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(never)]
pub unsafe fn set_mask(&[how, new, old, mask_bytes, ..]: &[usize; 6]) -> Option<isize> {
    const SIG_UNBLOCK: u32 = 1;
    // SAFETY: the kernel would read it too.
    let asked = *unsafe { sys::borrow::<u64>(new, 1) }?.first()?;
    let given = asked & !TIMER_BIT;
    let arguments = [how, &raw const given as usize, old, mask_bytes];
    // SAFETY: the kernel checks the rest.
    (given != asked && how as u32 != SIG_UNBLOCK)
        .then(|| unsafe { sys::call_for_program(RT_SIGPROCMASK as usize, arguments) })
}

/// Makes a `sigaltstack` in the program's place, unless that is better left to the kernel.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(never)]
pub unsafe fn set_stack(&[new, old, ..]: &[usize; 6]) -> Option<isize> {
    let for_program = |new: usize, old: usize| {
        // SAFETY: the kernel checks both.
        unsafe { sys::call_for_program(SIGALTSTACK as usize, [new, old]) }
    };
    let mut current = Stack::NONE;
    for_program(0, &raw mut current as usize);
    let thread = current.owner().filter(|_| !IS_EXPOSED.load(Relaxed))?;
    let stack_pointer = &raw const current as usize;
    let before = thread.asked(stack_pointer);
    let mut result = 0;
    if new != 0 {
        // SAFETY: the kernel would read it too.
        let asked = *unsafe { sys::borrow::<Stack>(new, 1) }?.first()?;
        let noted = sampling::is_own_memory().then(|| thread.ask_for(asked, stack_pointer));
        result = noted.flatten().unwrap_or_else(|| {
            sampling::give_up_thread();
            for_program(new, 0)
        });
    }
    if result == 0 && old != 0 {
        result = for_program(0, old);
        if result == 0 {
            // SAFETY: the kernel has just written one there.
            unsafe { (old as *mut Stack).write_unaligned(before) };
        }
    }
    Some(result)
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

/// Whether the program has a handler that we don't stand in front of, and so would not know to have run.
fn has_raw_handler() -> bool {
    (1..HANDLERS.len()).any(|number| {
        let mut action = Action::default();
        let arguments = [number, 0, &raw mut action as usize, MASK_BYTES];
        // SAFETY: the kernel writes one action.
        let result = unsafe { sys::call(RT_SIGACTION as usize, arguments) };
        result != 0 || action.handler > SIG_IGN && action.handler != entry()
    })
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

    let (flags, asked) = (
        Handler::of(frame.details.number as usize).flags(),
        thread.map_or(0..0, Thread::asked_stack),
    );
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

/// Someone else has sent the timers' signal, and the process has no handler for it.
fn die() {
    let default = Action::default();
    // SAFETY: that is an action.
    unsafe {
        sys::call(
            RT_SIGACTION as usize,
            [TIMER_SIGNAL, &raw const default as usize, 0, MASK_BYTES],
        );
        sys::call(sys::TGKILL, [sys::getpid() as usize, sys::gettid() as usize, TIMER_SIGNAL]);
    }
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
    } else if handler == 0 {
        die();
    } else if delivery.handler != 0 {
        // SAFETY: that is a frame.
        let frame = unsafe { &*settle(frame, thread.filter(|_| !IS_EXPOSED.load(Relaxed))) };
        if frame.stack.addresses().contains(&frame.address()) {
            side_stacks::stay_on(frame.stack.addresses());
        }
        if faults::is_in_stub(frame) {
            delivery.handler = on_fault_in_stub as *const () as usize;
        }
        delivery.frame = frame;
    }
    delivery
}
