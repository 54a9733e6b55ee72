//! What the agent does when the loader has added or removed libraries.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::abi::{self, Reply, Request};
use crate::sys::{self, ClockGettime};
use crate::{
    arena, births, frames, live_loader, mappings, patch, recorder, rows, sampling, stubs, timing,
};

/// Each map version takes new tables. A launched agent begins no more once its arena is this full,
/// since its recorder may be dead.
const MOST_BYTES: u64 = 64 << 20;

/// The starts of `struct r_debug` and `struct link_map`.
#[repr(C)]
struct Debug {
    version: i32,
    first: Option<&'static Library>,
    hook: usize,
    state: AtomicU32,
}

#[repr(C)]
struct Library {
    base: usize,
    name: *mut u8,
    dynamic: usize,
    next: Option<&'static Library>,
}

static R_DEBUG: AtomicUsize = AtomicUsize::new(0);
/// Before glibc 2.35, a program that names `_r_debug` gets a copy, and the loader leaves its own in the middle
/// of a change for good. That is taken to be so from a greeting in such a state until another state is seen.
static IS_STATE_STALE: AtomicBool = AtomicBool::new(false);
static CLOCK_GETTIME: AtomicUsize = AtomicUsize::new(0);
/// A bit for each state that the loader has passed through since the last report.
static CHANGES: AtomicU32 = AtomicU32::new(0);
/// The last [`Library`] in the loader's list after its last change, or 0.
static LAST: AtomicUsize = AtomicUsize::new(0);
/// What became of the report of that change: one of the two values below, or 0 if there has been none.
static LAST_REPORT: AtomicU32 = AtomicU32::new(0);
const ANSWERED: u32 = 1;
const MISSED: u32 = 2;

const RT_CONSISTENT: u32 = 0;
const RT_ADD: u32 = 1;
const RT_DELETE: u32 = 2;

pub fn open(greeting: &Reply) {
    mappings::SNAPSHOT.store(greeting.snapshot, Relaxed);
    R_DEBUG.store(greeting.r_debug as usize, Relaxed);
    CLOCK_GETTIME.store(greeting.clock_gettime as usize, Relaxed);
    IS_STATE_STALE.store(state() != RT_CONSISTENT, Relaxed);
    LAST.store(libraries().last().map_or(0, Library::address), Relaxed);
}

fn state() -> u32 {
    debug().map_or(RT_CONSISTENT, |debug| debug.state.load(Relaxed))
}

impl Library {
    fn address(&self) -> usize {
        &raw const *self as usize
    }
}

fn list_from(first: Option<&'static Library>) -> impl Iterator<Item = &'static Library> {
    core::iter::successors(first, |library| library.next)
}

/// Those of the program's own namespace.
fn libraries() -> impl Iterator<Item = &'static Library> {
    list_from(debug().and_then(|debug| debug.first))
}

/// Says what the loader has done since its last change. It adds to the end of its list.
fn describe_change() -> Request {
    let changes = CHANGES.swap(0, Relaxed);
    let known = if changes == 1 << RT_ADD { LAST.load(Relaxed) } else { 0 };
    // SAFETY: no library has been unloaded since that was in the list.
    let first = unsafe { (known as *const Library).as_ref() }.and_then(|known| known.next);
    let last = list_from(first).last().or_else(|| libraries().last());
    LAST.store(last.map_or(0, Library::address), Relaxed);
    let newest = list_from(first).map(|library| library.dynamic as u64).max();
    let last_report = LAST_REPORT.load(Relaxed);
    let fresh = match first {
        Some(first) => first.address() as u64,
        None if changes & 1 << RT_DELETE != 0 || last_report == MISSED => abi::NONE_IS_FRESH,
        // The change is in another namespace, or the loader does not say what it was.
        None => abi::ALL_ARE_FRESH,
    };
    Request {
        newest: newest.filter(|_| last_report == ANSWERED).unwrap_or(0),
        fresh,
        has_stubs: stubs::all().next().is_some().into(),
        ..recorder::request(abi::LOADED)
    }
}

fn debug() -> Option<&'static Debug> {
    // SAFETY: the recorder found this variable in the loader, which is never unloaded.
    unsafe { (R_DEBUG.load(Relaxed) as *const Debug).as_ref() }
}

/// The loader knows the agent by a descriptor that the program will reuse. A library that names
/// backtraces would open that, and might wait for ever on a pipe.
pub fn rename_agent() {
    const NAME: &[u8] = abi::AGENT_NAME.to_bytes_with_nul();
    const { assert!(NAME.len() <= abi::PRELOAD_PATH.len()) };
    if let Some(agent) = libraries().find(|library| library.base == frames::text().start) {
        // SAFETY: the name is the loader's own copy of a longer one, and no other thread runs yet.
        unsafe { agent.name.copy_from_nonoverlapping(NAME.as_ptr(), NAME.len()) };
    }
}

/// For a launched program. It runs under the loader's lock, so nothing new can be mapped where an
/// unloaded library was until the recorder has collected that library's calls.
pub extern "C" fn report() {
    let Some(header) = arena::header() else { return };
    if state() == RT_CONSISTENT {
        IS_STATE_STALE.store(false, Relaxed);
    } else if !IS_STATE_STALE.load(Relaxed) {
        CHANGES.fetch_or(1 << (state() % 32), Relaxed);
        return;
    }
    let (request, mut reply) = (describe_change(), Reply::default());
    let is_answered =
        recorder::is_safe_to_ask() && recorder::ask(request, None, &mut reply).is_some();
    LAST_REPORT.store(if is_answered { ANSWERED } else { MISSED }, Relaxed);
    if is_answered {
        mappings::SNAPSHOT.store(reply.snapshot, Relaxed);
        patch::apply_if_asked(&reply);
        if reply.shares_tls != 0 {
            rows::share_tls();
        }
        if reply.stops_timers != 0 {
            sampling::expose(None);
        }
        update_stubs(&mut reply);
    }
    let is_versioned = mappings::version() != 0;
    if !is_answered && !is_versioned || is_versioned && header.top.load(Relaxed) < MOST_BYTES {
        // SAFETY: the recorder found that function in the vDSO, or else gave 0.
        let vdso: Option<ClockGettime> =
            unsafe { core::mem::transmute(CLOCK_GETTIME.load(Relaxed)) };
        // A new seccomp filter might kill the process for a system call that reads the clock.
        begin_version(vdso.map_or(0, |_| sys::monotonic_microseconds(vdso)));
    }
}

/// Acts on the layout in a reply.
pub fn update_stubs(reply: &mut Reply) {
    if reply.layout.undoes != 0 {
        stubs::undo(|_| true);
    }
    if reply.layout.pages != 0
        && timing::open(reply.layout.open_calls as usize).is_some()
        && births::open(reply.layout).is_some()
    {
        stubs::install(reply);
    }
}

/// For a process that was running already.
pub extern "C" fn stamp() {
    begin_version(sys::monotonic_microseconds(None));
    live_loader::on_event();
}

fn begin_version(microsecond: u64) {
    if let Some(header) = arena::header() {
        header.unreported_loads.fetch_add(1, SeqCst);
    }
    rows::begin_map_version(microsecond);
}
