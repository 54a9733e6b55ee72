//! The program's handlers, masks and alternate stacks, which it sets and reads back as if the kernel had them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::abi::{RT_SIGACTION, RT_SIGPROCMASK, SIGALTSTACK};
use crate::sampling::IS_EXPOSED;
use crate::signal_frame::{FAULTS, Frame, TIMER_SIGNAL};
use crate::threads::Stack;
use crate::{arena, sampling, sys};

unsafe extern "C" {
    static arcprof_signal_return: u8;
}

pub const SIG_IGN: usize = 1;
const SA_SIGINFO: usize = 4;
const SA_RESTORER: usize = 0x0400_0000;
pub const SA_ONSTACK: usize = 0x0800_0000;
pub const SA_RESTART: usize = 0x1000_0000;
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
pub struct Handler(usize);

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

    pub fn of(number: usize) -> Handler {
        Handler(HANDLERS.get(number).map_or(0, |handler| handler.load(SeqCst)))
    }

    pub fn address(self) -> usize {
        self.0 & (Handler::MASKS_TIMER - 1)
    }

    pub fn flags(self) -> usize {
        let mut flags = 0;
        for (index, flag) in Handler::FLAGS.into_iter().enumerate() {
            flags |= flag * (self.0 >> (Handler::FIRST_FLAG + index) & 1);
        }
        flags
    }
}

pub fn entry() -> usize {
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
    let ours = Action { handler: entry(), flags, restorer, mask: 0 };
    let mut old = Action::default();
    let arguments = [TIMER_SIGNAL, &raw const ours as usize, &raw mut old as usize, MASK_BYTES];
    // SAFETY: these are two actions.
    unsafe { sys::persist(RT_SIGACTION as usize, arguments) }?;
    if old.handler != entry() {
        HANDLERS[TIMER_SIGNAL].store(Handler::new(&old).0, SeqCst);
    }
    Some(())
}

/// We take the faults that the program leaves to the kernel, to learn where they have ended it.
static WATCHES_FAULTS: AtomicBool = AtomicBool::new(false);

pub fn is_watched_fault(number: usize) -> bool {
    FAULTS.contains(&number) && WATCHES_FAULTS.load(Relaxed)
}

/// Our action in place of the default one. With `SA_RESETHAND`, the kernel goes back to that one by itself.
fn in_place_of_default() -> Action {
    let restorer = &raw const arcprof_signal_return as usize;
    Action { handler: entry(), flags: SA_SIGINFO | SA_RESTORER | SA_RESETHAND, restorer, mask: !0 }
}

pub fn watch_faults() {
    if WATCHES_FAULTS.swap(true, Relaxed) {
        return;
    }
    for number in FAULTS {
        let (ours, mut old) = (in_place_of_default(), Action::default());
        // SAFETY: these are two actions.
        unsafe {
            let result =
                sys::call(RT_SIGACTION as usize, [number, 0, &raw mut old as usize, MASK_BYTES]);
            if result == 0 && old.handler == 0 {
                sys::call(RT_SIGACTION as usize, [number, &raw const ours as usize, 0, MASK_BYTES]);
            }
        }
    }
}

/// Has such a signal come again as soon as its handler returns, with the frame's registers. Returns false if it
/// can't be sure of that.
pub fn raise_by_default(frame: &Frame) -> bool {
    const RT_TGSIGQUEUEINFO: usize = 297;
    if let Some(header) = arena::header() {
        header.has_placed_fault.store(1, Relaxed);
    }
    let (pid, number) = (sys::getpid() as usize, frame.details.number as usize);
    let arguments = [pid, sys::gettid() as usize, number, &raw const frame.details as usize];
    // SAFETY: the kernel reads the details.
    let send = |call| unsafe { sys::call(call, arguments) } == 0;
    // The kernel discards what is sent to the first process of a namespace.
    pid != 1 && (send(RT_TGSIGQUEUEINFO) || !frame.is_of_fault() && send(sys::TGKILL))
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
    let is_default = |action: &Action| action.handler == 0 && is_watched_fault(number);
    let is_taken = |action: &Action| {
        // The program may have read our entry by a raw system call.
        let is_handler = action.handler > SIG_IGN && action.handler != entry();
        (is_handler || is_of_timers || is_default(action)) && sampling::is_own_memory()
    };
    if let Some(action) = asked.filter(is_taken) {
        before = Handler(home.swap(Handler::new(&action).0, SeqCst));
        let mask = if sampling::is_on() { action.mask & !TIMER_BIT } else { action.mask };
        let ours = Action { handler: entry(), flags: action.flags | SA_SIGINFO, mask, ..action };
        let ours = if is_default(&action) { in_place_of_default() } else { ours };
        given = (!is_of_timers).then_some(ours);
    }
    let given = given.as_ref().map_or(0, |action| &raw const *action as usize);
    // SAFETY: the kernel checks `old`, and has then filled it in.
    unsafe {
        let result = sys::call_for_program(RT_SIGACTION as usize, [number, given, old, MASK_BYTES]);
        if result == 0 && old != 0 {
            let mut action = (old as *const Action).read_unaligned();
            let has_been_reset = action.handler == 0 && action.flags & SA_RESETHAND != 0;
            if action.handler == entry() && before.address() == 0 && is_watched_fault(number) {
                (old as *mut Action).write_unaligned(Action::default());
            } else if action.handler == entry() || has_been_reset && before.address() > SIG_IGN {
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

/// Whether the program has a handler that we don't stand in front of, and so would not know to have run.
pub fn has_raw_handler() -> bool {
    (1..HANDLERS.len()).any(|number| {
        let mut action = Action::default();
        let arguments = [number, 0, &raw mut action as usize, MASK_BYTES];
        // SAFETY: the kernel writes one action.
        let result = unsafe { sys::call(RT_SIGACTION as usize, arguments) };
        result != 0 || action.handler > SIG_IGN && action.handler != entry()
    })
}

/// Someone else has sent the timers' signal, and the process has no handler for it.
pub fn die() {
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
