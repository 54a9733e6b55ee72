//! The agent's start in a program.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::{self, EntrySlot, Originals, Reply, StubLayout, TrampolineParams};
use crate::process::PROCESS;
use crate::sys::{self, Fd};
use crate::tcb::Tcb;
use crate::{
    arena, births, environment, frames, handlers, identity, live, loader, mappings, outbox, patch,
    recorder, regions, rows, sampling,
};

unsafe extern "C" {
    safe static arcprof_originals: Originals;
    static arcprof_attached: u8;
    static arcprof_relay: u8;
}

static STARTED: AtomicBool = AtomicBool::new(false);
static ENVIRONMENT_RESTORED: AtomicBool = AtomicBool::new(false);
/// The layout in the greeting, until the program is ready for stubs.
static LAYOUT: [AtomicU32; LAYOUT_WORDS] = [const { AtomicU32::new(0) }; LAYOUT_WORDS];
const LAYOUT_WORDS: usize = size_of::<StubLayout>() / 4;
/// `count.s` sets this bit in a callee that is to go into the table for the stubs.
pub const FROM_STUB: u32 = 63;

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
    loader::rename_agent();
    frames::IS_PRELOADED.store(true, Relaxed);
    install_stubs();
}

fn install_stubs() {
    // SAFETY: any bytes are valid for it.
    let layout: StubLayout =
        unsafe { core::mem::transmute(LAYOUT.each_ref().map(|word| word.load(Relaxed))) };
    loader::update_stubs(&mut Reply { layout, ..Reply::default() });
}

/// # Safety
/// `environment` must be the array that the kernel put on the stack, and no other thread may run yet.
unsafe fn enter(environment: *mut *const u8) {
    if !ENVIRONMENT_RESTORED.swap(true, Relaxed) {
        // SAFETY: the caller vouches for it.
        drop(unsafe { environment::restore(environment) });
    }
    connect();
}

/// Runs before the entry point of a static program.
pub extern "C" fn injected(descriptor: u32) {
    drop(Fd(descriptor as usize));
    connect();
    install_stubs();
}

/// Counts a call that the fast path could not. An ifunc resolver can call mcount even before
/// `preloaded`.
pub extern "C" fn count(caller: u64, callee: u64) {
    connect();
    let (is_from_stub, callee) = (callee >> FROM_STUB != 0, callee & !(1 << FROM_STUB));
    if let event @ 1.. = callee >> abi::TAG_SHIFT {
        regions::on_event(event, callee % (1 << abi::TAG_SHIFT), caller);
    } else if !(is_from_stub && births::add(caller, callee)) {
        rows::count(caller, callee);
    }
}

/// Greets the recorder, once.
fn connect() {
    if !STARTED.load(Relaxed) {
        greet();
    }
}

/// Its large frame must not be part of each slow count.
#[inline(never)]
fn greet() {
    STARTED.store(true, Relaxed);
    recorder::remember_filters();
    let mut reply = Reply::default();
    let Some(file) = recorder::ask(recorder::request(abi::HELLO), None, &mut reply) else { return };
    recorder::ARENA.store(reply.arena, Relaxed);
    loader::open(&reply);
    // The kernel leaves out a descriptor for which the process has no room.
    let open = |file| arena::open(&file, reply.arena_bytes, reply.view_bytes as usize);
    let opened = file.ok_or(sys::EMFILE).and_then(open);
    if let Err(error) = opened {
        return recorder::report_failure(abi::ARENA_FAILED, error);
    }
    identity::open(reply.foreign != 0, sys::getpid());
    rows::open();
    identity::pid();
    // SAFETY: it has no padding.
    let layout: [u32; LAYOUT_WORDS] = unsafe { core::mem::transmute(reply.layout) };
    LAYOUT.iter().zip(layout).for_each(|(to, word)| to.store(word, Relaxed));
    if reply.shares_tls != 0 {
        rows::share_tls();
    }
    let is_hooked = patch::apply_if_asked(&reply);
    if let Some(header) = arena::header() {
        header.is_mapped.store(1, SeqCst);
    }
    if reply.starts_timers != 0 && is_hooked {
        start_timers(&mut reply);
    }
}

fn start_timers(reply: &mut Reply) -> Option<()> {
    let file = recorder::ask(recorder::request(abi::OUTBOX), None, reply)??;
    handlers::open()?;
    outbox::open(&file, reply.arena_bytes as usize)?;
    sampling::start();
    Some(())
}

/// Runs in a process that was running already, in every thread that meets a bell or finds no entry in the slot.
/// `rax` is what it had in that register. Returns 0 or a negated error number.
pub extern "C" fn arrive(params: &TrampolineParams, rax: isize) -> i32 {
    // SAFETY: the recorder found that unused memory for the slot.
    let entry = unsafe { AtomicU64::from_ptr(&raw mut (*(params.slot as *mut EntrySlot)).entry) };
    let error = if entry.load(SeqCst) == 0 { move_in(params, entry) } else { 0 };
    if error == 0 {
        live::on_bell(rax);
    }
    error
}

/// No thread waits for another, so each step may be done twice.
#[inline(never)]
fn move_in(params: &TrampolineParams, slot: &AtomicU64) -> i32 {
    // SAFETY: a recorder may be writing to it.
    let recording = unsafe { (&raw const params.recording).read_volatile() };
    let welcome = match arena::open_segment(&recording) {
        Ok(welcome) => welcome,
        Err(error) => return error.wrapping_neg() as i32,
    };
    STARTED.store(true, Relaxed);
    recorder::IS_ATTACHED.store(true, Relaxed);
    arcprof_originals.inner_mcount.store(params.inner_mcount, Relaxed);
    mappings::begin_first_version(sys::monotonic_microseconds(None));
    identity::open(welcome.foreign != 0, welcome.pid);
    if welcome.shares_tls != 0 {
        // Otherwise all its calls would go to a child that shares its memory, if that made the first.
        let _ = PROCESS.pid.compare_exchange(0, welcome.pid, Relaxed, Relaxed);
        rows::share_tls();
    }
    rows::open();
    let entry =
        if welcome.relays == 0 { &raw const arcprof_attached } else { &raw const arcprof_relay };
    if let Some(header) = arena::header() {
        live::open(params.slot as *mut EntrySlot, header);
    }
    slot.store(entry as u64, SeqCst);
    0
}
