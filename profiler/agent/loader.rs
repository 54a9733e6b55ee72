//! What the agent does when the loader has added or removed libraries.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{self, Reply};
use crate::sys::{self, ClockGettime};
use crate::{arena, mappings, patch, recorder, rows, stubs};

/// Each map version takes new tables. A launched agent begins no more once its arena is this full,
/// since its recorder may be dead.
const MOST_BYTES: u64 = 64 << 20;

static LOADER_STATE: AtomicUsize = AtomicUsize::new(0);
static CLOCK_GETTIME: AtomicUsize = AtomicUsize::new(0);

pub fn open(greeting: &Reply) {
    mappings::SNAPSHOT.store(greeting.snapshot, Relaxed);
    LOADER_STATE.store(greeting.loader_state as usize, Relaxed);
    CLOCK_GETTIME.store(greeting.clock_gettime as usize, Relaxed);
}

/// For a launched program. It runs under the loader's lock, so nothing new can be mapped where an
/// unloaded library was until the recorder has collected that library's calls.
pub extern "C" fn report() {
    const RT_CONSISTENT: u32 = 0;
    let Some(header) = arena::header() else { return };
    // SAFETY: the recorder found this variable in the loader, which is never unloaded.
    let state = unsafe { (LOADER_STATE.load(Relaxed) as *const u32).as_ref() };
    if state.is_some_and(|&state| state != RT_CONSISTENT) {
        return;
    }
    let ask = || recorder::ask(recorder::request(abi::LOADED), None);
    let reply = recorder::is_safe_to_ask().then(ask).flatten().map(|(reply, _)| reply);
    if reply.as_ref().is_none_or(|reply| reply.has_stubs == 0) {
        stubs::retire();
    }
    let is_versioned = mappings::version() != 0;
    if let Some(reply) = &reply {
        mappings::SNAPSHOT.store(reply.snapshot, Relaxed);
        patch::apply_if_asked(reply);
    }
    if reply.is_none() && !is_versioned || is_versioned && header.top.load(Relaxed) < MOST_BYTES {
        // SAFETY: the recorder found that function in the vDSO, or else gave 0.
        let vdso: Option<ClockGettime> =
            unsafe { core::mem::transmute(CLOCK_GETTIME.load(Relaxed)) };
        // A new seccomp filter might kill the process for a system call that reads the clock.
        begin_version(vdso.map_or(0, |_| sys::monotonic_microseconds(vdso)));
    }
}

/// For a process that was running already.
pub extern "C" fn stamp() {
    begin_version(sys::monotonic_microseconds(None));
}

fn begin_version(microsecond: u64) {
    if let Some(header) = arena::header() {
        header.unreported_loads.fetch_add(1, SeqCst);
    }
    rows::begin_map_version(microsecond);
}
