//! What the agent keeps for each thread that it samples, which includes a stack for the timer's signal.
//!
//! A signal's frame takes up to 12 KiB, which a fiber or a small thread does not have. So the kernel always has
//! our stack as the thread's alternate one. The program's own is only noted here, and `signals.rs` puts the
//! program's handlers on it.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use crate::abi::{PAGE, SIGALTSTACK};
use crate::sys;

const MOST_THREADS: usize = 8192;
/// Of a guard page, the stack, and the [`Thread`] above that.
const MAPPING_BYTES: usize = 68 << 10;
/// No program would choose this size, so it tells our stacks from others.
const STACK_BYTES: usize = MAPPING_BYTES - PAGE - 0x1d8;
const _: () = assert!(size_of::<Thread>() <= 0x1d8);

const SS_ONSTACK: u32 = 1;
const SS_DISABLE: u32 = 2;
const SS_AUTODISARM: u32 = 1 << 31;

struct Registry {
    /// The id of the thread that has each of `threads`, or 0.
    owners: [AtomicU32; MOST_THREADS],
    /// They are never unmapped, but used again.
    threads: [AtomicPtr<Thread>; MOST_THREADS],
    used: AtomicUsize,
}

/// It is mapped, since a program that locks its memory would pay for it even without timers.
static REGISTRY: AtomicPtr<Registry> = AtomicPtr::new(core::ptr::null_mut());

/// `stack_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Stack {
    start: usize,
    flags: u32,
    bytes: usize,
}

#[repr(C)]
pub struct Thread {
    index: AtomicUsize,
    /// One more than the id of its timer, or 0.
    pub timer: AtomicUsize,
    /// The length of the ticks that had met it in its own code and in the kernel, at its last sample.
    pub user_ns: AtomicUsize,
    pub kernel_ns: AtomicUsize,
    /// One more than the index of the cell that it is filling, or 0.
    pub cell: AtomicUsize,
    /// Its frames on its own stack end below this.
    pub stack_top: AtomicUsize,
    /// How far below that a stack pointer can only be in that stack.
    pub stack_reach: AtomicUsize,
    /// The end of the last system call that one of the program's handlers has made fail.
    pub interrupted_at: AtomicUsize,
    /// The alternate stack that the program has asked for. Its size is 0 if there is none.
    asked_start: AtomicUsize,
    asked_bytes: AtomicUsize,
}

/// By the kernel's rule: a stack pointer at the very top of a stack is on it, and one at its bottom is not.
pub fn is_on(stack: &Range<usize>, stack_pointer: usize) -> bool {
    stack.contains(&stack_pointer.wrapping_sub(1))
}

impl Stack {
    pub const NONE: Stack = Stack { start: 0, flags: SS_DISABLE, bytes: 0 };

    /// The thread that has it, if it is one of ours.
    pub fn owner(&self) -> Option<&'static Thread> {
        // SAFETY: only our stacks have that size, and they are never unmapped.
        (self.bytes == STACK_BYTES).then(|| unsafe { &*((self.start + self.bytes) as *const _) })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start..self.start.wrapping_add(self.bytes)
    }

    fn install(&self) -> bool {
        // SAFETY: the kernel only reads it.
        unsafe { sys::call(SIGALTSTACK as usize, [&raw const *self as usize, 0]) == 0 }
    }

    /// The calling thread's, as the kernel has it.
    fn current() -> Stack {
        let mut stack = Stack::NONE;
        // SAFETY: the kernel writes one `stack_t`.
        unsafe { sys::call(SIGALTSTACK as usize, [0, &raw mut stack as usize]) };
        stack
    }
}

fn map_thread() -> Option<*mut Thread> {
    let base = sys::map_stack(MAPPING_BYTES)?;
    // SAFETY: the page is ours, and unused.
    unsafe { sys::call(sys::MPROTECT, [base, PAGE, 0]) };
    Some((base + PAGE + STACK_BYTES) as *mut Thread)
}

/// For a new program.
pub fn open() {
    REGISTRY.store(sys::map_stack(size_of::<Registry>()).unwrap_or(0) as *mut Registry, Release);
}

fn registry() -> Option<&'static Registry> {
    // SAFETY: it is never unmapped, and zero is valid for all of it.
    unsafe { REGISTRY.load(Acquire).as_ref() }
}

/// Each thread that has one, with its id.
pub fn all() -> impl Iterator<Item = (u32, &'static Thread)> {
    registry().into_iter().flat_map(|registry| {
        let rows = registry.owners.iter().zip(&registry.threads).take(registry.used.load(Acquire));
        rows.filter_map(|(owner, thread)| {
            let tid = Some(owner.load(Acquire)).filter(|&tid| tid != 0)?;
            // SAFETY: only what `map_thread` returns is stored there.
            Some((tid, unsafe { thread.load(Acquire).as_ref() }?))
        })
    })
}

pub fn find(tid: u32) -> Option<&'static Thread> {
    all().find(|&(owner, _)| owner == tid).map(|(_, thread)| thread)
}

impl Thread {
    /// For a thread that has just begun, and so has no alternate stack.
    pub fn adopt(tid: u32) -> Option<&'static Thread> {
        let is_taken = |owner: &AtomicU32| {
            owner.load(Relaxed) == 0 && owner.compare_exchange(0, tid, AcqRel, Relaxed).is_ok()
        };
        let Registry { owners, threads, used } = registry()?;
        let index = owners.iter().position(is_taken)?;
        used.fetch_max(index + 1, AcqRel);
        let (owner, home) = (owners.get(index)?, threads.get(index)?);
        if home.load(Acquire).is_null() {
            home.store(map_thread().unwrap_or_default(), Release);
        }
        // SAFETY: it is zeroed memory of ours, or an ended thread's.
        let thread = unsafe { home.load(Acquire).as_ref() };
        let Some(thread) = thread.filter(|thread| thread.stack().install()) else {
            owner.store(0, Release);
            return None;
        };
        thread.index.store(index, Relaxed);
        thread.asked_bytes.store(0, Relaxed);
        Some(thread)
    }

    /// For the one thread of a forked child, which has its parent's alternate stacks and none of its timers.
    pub fn adopt_after_fork(tid: u32) -> Option<&'static Thread> {
        for (_, thread) in all() {
            thread.timer.store(0, Relaxed);
            thread.cell.store(0, Relaxed);
            thread.set_owner(0);
        }
        let inherited = Stack::current().owner()?;
        inherited.set_owner(tid);
        Some(inherited)
    }

    fn owner(&self) -> Option<&'static AtomicU32> {
        registry()?.owners.get(self.index.load(Relaxed))
    }

    fn set_owner(&self, tid: u32) {
        if let Some(owner) = self.owner() {
            owner.store(tid, Release);
        }
    }

    pub fn tid(&self) -> u32 {
        self.owner().map_or(0, |owner| owner.load(Relaxed))
    }

    /// For a thread that is about to end. Once the kernel has let go of its stack, another can have that.
    pub fn release(&self) {
        if Stack::NONE.install() {
            self.set_owner(0);
        }
    }

    fn stack(&self) -> Stack {
        Stack { start: self.own_stack().start, flags: 0, bytes: STACK_BYTES }
    }

    pub fn own_stack(&self) -> Range<usize> {
        let top = &raw const *self as usize;
        top - STACK_BYTES..top
    }

    /// The program's alternate stack, which is empty if it has none.
    pub fn asked_stack(&self) -> Range<usize> {
        let (bytes, start) = (self.asked_bytes.load(Acquire), self.asked_start.load(Acquire));
        start..start.wrapping_add(bytes)
    }

    /// What `sigaltstack` would say without us, to a caller with this stack pointer.
    pub fn asked(&self, stack_pointer: usize) -> Stack {
        let stack = self.asked_stack();
        if stack.is_empty() {
            return Stack::NONE;
        }
        let flags = if is_on(&stack, stack_pointer) { SS_ONSTACK } else { 0 };
        Stack { start: stack.start, flags, bytes: stack.len() }
    }

    /// What a handler's frame is to have for the alternate stack. The return from a handler installs what is there,
    /// perhaps in another thread, if a fiber has moved. So this has a flag for which the kernel ignores it.
    pub fn shown_to_handler(&self) -> Stack {
        const UNKNOWN_FLAG: u32 = 1 << 30;
        let asked = self.asked(0);
        Stack { flags: asked.flags | UNKNOWN_FLAG, ..asked }
    }

    /// Does what the kernel would, and returns its result. `None` for a stack that disarms itself, which only the
    /// kernel can arm again.
    pub fn ask_for(&self, new: Stack, stack_pointer: usize) -> Option<isize> {
        const MINSIGSTKSZ: usize = 2048;
        if is_on(&self.asked_stack(), stack_pointer) {
            return Some(-sys::EPERM);
        }
        let bytes = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => 0,
            0 | SS_ONSTACK if new.flags & SS_AUTODISARM != 0 => return None,
            0 | SS_ONSTACK if new.bytes < MINSIGSTKSZ => return Some(-sys::ENOMEM),
            0 | SS_ONSTACK => new.bytes,
            _ => return Some(-sys::EINVAL),
        };
        // A signal may come between any two of these.
        self.asked_bytes.store(0, Release);
        self.asked_start.store(new.start, Release);
        self.asked_bytes.store(bytes, Release);
        Some(0)
    }
}
