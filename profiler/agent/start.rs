//! The agent's start in a new program, and its reports of what the loader does.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::{self, Request};
use crate::sys::{self, Fd};
use crate::tcb::Tcb;
use crate::{arena, exec, identity, patch, recorder, rows, stubs};

static STARTED: AtomicBool = AtomicBool::new(false);
static ENVIRONMENT_RESTORED: AtomicBool = AtomicBool::new(false);
static ATTACHED: AtomicBool = AtomicBool::new(false);
static HAS_STUBS: AtomicBool = AtomicBool::new(false);
static ARENA: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);
static GENERATION_BEGAN: AtomicU64 = AtomicU64::new(0);
static LOADER_STATE: AtomicU64 = AtomicU64::new(0);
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

/// Greets the recorder, once. An ifunc resolver can call mcount even before `preloaded`.
pub fn connect() {
    if STARTED.load(Relaxed) {
        return;
    }
    STARTED.store(true, Relaxed);
    recorder::remember_filters();
    let Some((reply, file)) = recorder::ask(request(abi::HELLO), None) else { return };
    ARENA.store(reply.arena, Relaxed);
    GENERATION.store(reply.generation, Relaxed);
    LOADER_STATE.store(reply.loader_state, Relaxed);
    if file.and_then(|file| arena::open(&file, reply.arena_bytes)).is_some() {
        identity::open(reply.foreign != 0, sys::getpid());
        rows::open();
        identity::pid();
        HAS_STUBS.store(reply.has_stubs != 0, Relaxed);
        patch::apply_if_asked(&reply, request(abi::PATCHES));
    }
}

/// Runs in a process that was running already, in every thread that finds the trampoline's slot
/// empty. Each has a copy of the agent, so none waits for another. Returns whether this one stays.
pub extern "C" fn arrive(slot: &AtomicU64, entry: u64) -> bool {
    let config = recorder::config();
    // Under mlockall even an untouched page is resident, as the whole segment would be.
    if config.segment_bytes > abi::SMALL_SEGMENT
        && sys::is_resident(&raw const rows::PROCESS as usize)
    {
        return false;
    }
    let length = config.view_bytes as usize;
    let Some(base) = arena::open_segment(config.segment, config.segment_bytes, length) else {
        return false;
    };
    STARTED.store(true, Relaxed);
    ATTACHED.store(true, Relaxed);
    GENERATION.store(1, Relaxed);
    GENERATION_BEGAN.store(sys::monotonic_microseconds(), Relaxed);
    identity::open(config.foreign != 0, config.pid as u32);
    rows::open();
    let is_first = slot.compare_exchange(0, entry, SeqCst, SeqCst).is_ok();
    if !is_first {
        // SAFETY: no other thread has seen this copy, or its view.
        unsafe { sys::call(sys::MUNMAP, [base, length]) };
    }
    is_first
}

/// Whether the agent came in by the trampoline, and so has no recorder to talk to.
pub fn is_attached() -> bool {
    ATTACHED.load(Relaxed)
}

/// The loader has acted in such a process, so an address may mean another function from now on.
pub extern "C" fn next_generation() {
    GENERATION_BEGAN.store(sys::monotonic_microseconds(), SeqCst);
    GENERATION.fetch_add(1, SeqCst);
    rows::disown_tables();
}

pub fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

/// A recent microsecond, since which the loader has been quiet.
pub fn quiet_since() -> u64 {
    GENERATION_BEGAN
        .load(SeqCst)
        .max(arena::header().map_or(0, |header| header.clock.load(Relaxed)))
}

pub fn request(kind: u32) -> Request {
    Request { kind, arena: ARENA.load(Relaxed), generation: generation(), ..Request::default() }
}

/// Runs under the loader's lock, so nothing new can be mapped where an unloaded library was
/// until the recorder has collected that library's calls.
pub extern "C" fn loader_event() {
    const RT_CONSISTENT: u32 = 0;
    let Some(header) = arena::header() else { return };
    // SAFETY: the recorder found this variable in the loader, which is never unloaded.
    let state = unsafe { (LOADER_STATE.load(Relaxed) as *const u32).as_ref() };
    if state.is_some_and(|&state| state != RT_CONSISTENT) {
        return;
    }
    let answer = recorder::is_safe_to_ask().then(|| recorder::ask(request(abi::LOADED), None));
    let answer = answer.flatten();
    if answer.as_ref().is_none_or(|(reply, _)| reply.has_stubs == 0) {
        stubs::retire();
    }
    match answer {
        Some((reply, _)) => {
            GENERATION.store(reply.generation, Relaxed);
            patch::apply_if_asked(&reply, request(abi::PATCHES));
        }
        None => drop(header.missed_loads.fetch_add(1, Relaxed)),
    }
}
