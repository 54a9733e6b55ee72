//! The agent's start in a program.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::process::PROCESS;
use crate::sys::{self, Fd};
use crate::tcb::Tcb;
use crate::{abi, arena, exec, identity, loader, mappings, patch, recorder, rows, stubs};

static STARTED: AtomicBool = AtomicBool::new(false);
static ENVIRONMENT_RESTORED: AtomicBool = AtomicBool::new(false);
static HAS_STUBS: AtomicBool = AtomicBool::new(false);
/// Where each `vfork` goes on after its system call. The recorder sets these before it patches.
#[unsafe(export_name = "arcprof_vfork_resume")]
pub static VFORK_RESUME: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Runs while the loader relocates the agent, and so before any constructor.
///
/// The loader honours `-z initfirst` for one library only, and before glibc 2.34 libpthread has that
/// flag too. Other constructors would then find our variables in the environment, and no hook in place.
pub unsafe extern "C" fn relocated(stack_end: Option<&*mut usize>) {
    if let Some(&stack) = stack_end.filter(|stack| !stack.is_null())
        && Tcb::current().is_some_and(Tcb::is_unnumbered_main)
    {
        // SAFETY: the stack begins with the number of arguments, those, a null and the environment.
        unsafe { enter(stack.add(stack.read() + 2).cast()) };
    }
}

/// The agent's constructor in a dynamic program.
pub unsafe extern "C" fn preloaded(_: i32, _: usize, environment: *mut *const u8) {
    // SAFETY: the loader passes the environment.
    unsafe { enter(environment) };
    if HAS_STUBS.load(Relaxed) {
        stubs::install();
        // Another constructor may have made calls already, and got no ticket for the stubs.
        rows::look_again();
    }
}

/// # Safety
/// `environment` must be the array that the kernel put on the stack, and no other thread may run yet.
unsafe fn enter(environment: *mut *const u8) {
    if !ENVIRONMENT_RESTORED.swap(true, Relaxed) {
        // SAFETY: the caller vouches for it.
        drop(unsafe { exec::restore_environment(environment) });
    }
    connect();
}

/// Runs before the entry point of a static program.
pub extern "C" fn injected(descriptor: u32) {
    drop(Fd(descriptor as usize));
    connect();
}

/// Counts a call that the fast path could not. An ifunc resolver can call mcount even before
/// `preloaded`.
pub extern "C" fn count(caller: u64, callee: u64) {
    connect();
    rows::count(caller, callee);
}

/// Greets the recorder, once.
fn connect() {
    if STARTED.load(Relaxed) {
        return;
    }
    STARTED.store(true, Relaxed);
    recorder::remember_filters();
    let Some((reply, file)) = recorder::ask(recorder::request(abi::HELLO), None) else { return };
    recorder::ARENA.store(reply.arena, Relaxed);
    loader::open(&reply);
    // The kernel leaves out a descriptor for which the process has no room.
    let opened = file.ok_or(sys::EMFILE).and_then(|file| arena::open(&file, reply.arena_bytes));
    if let Err(error) = opened {
        return recorder::report_failure(abi::ARENA_FAILED, error);
    }
    identity::open(reply.foreign != 0, sys::getpid());
    rows::open();
    identity::pid();
    HAS_STUBS.store(reply.has_stubs != 0, Relaxed);
    patch::apply_if_asked(&reply);
    if let Some(header) = arena::header() {
        header.is_mapped.store(1, SeqCst);
    }
}

/// Runs in a process that was running already, in every thread that finds the entry slot empty. Each
/// has a copy of the agent, so none waits for another. Returns 1 if this copy stays, and otherwise 0
/// or a negated error number.
pub extern "C" fn arrive(slot: &AtomicU64, entry: u64) -> isize {
    let config = recorder::config();
    // Under mlockall even an untouched page is resident, as the whole segment would be.
    if config.segment_bytes > abi::SMALL_SEGMENT && sys::is_resident(&raw const PROCESS as usize) {
        return -sys::EAGAIN;
    }
    let length = config.view_bytes as usize;
    let base = match arena::open_segment(config.segment, config.segment_bytes, length) {
        Ok(base) => base,
        Err(error) => return error.wrapping_neg(),
    };
    STARTED.store(true, Relaxed);
    mappings::begin_version(sys::monotonic_microseconds(None));
    identity::open(config.foreign != 0, config.pid as u32);
    rows::open();
    let is_first = slot.compare_exchange(0, entry, SeqCst, SeqCst).is_ok();
    if !is_first {
        // SAFETY: no other thread has seen this copy, or its view.
        unsafe { sys::call(sys::MUNMAP, [base, length]) };
    }
    is_first.into()
}
