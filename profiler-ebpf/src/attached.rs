//! The uprobe engine for processes that nobody holds at their fork or exec.
//!
//! It counts in whichever process meets a probe, and needs no word from the recorder first.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::macros::{map, raw_tracepoint, uprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};

use crate::abi::{self, ERA_SHIFT};
use crate::{arcs, current_pid, global_pid};

/// A process sends a notice at an era's first call, and after every this many.
const CALLS_PER_NOTICE: u64 = 1 << 14;

#[repr(C)]
struct Era {
    key: u64,
    /// Roughly, since threads add to it without a lock.
    calls: u64,
}

/// By global pid. A process whose entry is evicted merely begins a new era.
#[map]
static ERAS: LruHashMap<u32, Era> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
fn new_era() -> Era {
    // SAFETY: it takes no arguments.
    let microseconds = unsafe { bpf_ktime_get_ns() } / 1000;
    Era { key: microseconds << ERA_SHIFT | u64::from(current_pid()), calls: 0 }
}

#[uprobe]
fn count_attached(context: ProbeContext) -> u32 {
    let (cookie, pid) = (arcs::cookie(&context), global_pid());
    if cookie.kind == abi::LOADER {
        let _ = ERAS.insert(pid, new_era(), 0);
    }
    if matches!(cookie.kind, abi::LOADER | abi::IDLE) {
        return 0;
    }
    let known = ERAS.get_ptr_mut(pid).or_else(|| {
        let _ = ERAS.insert(pid, new_era(), BPF_NOEXIST.into());
        ERAS.get_ptr_mut(pid)
    });
    let (key, calls) = match known {
        // SAFETY: a map's value lives until the program returns.
        Some(era) => unsafe {
            let calls = (*era).calls;
            (*era).calls = calls + 1;
            ((*era).key, calls)
        },
        None => (new_era().key, 0),
    };
    arcs::count(&context, cookie, key as u32, (key >> 32) as u32);
    if calls.is_multiple_of(CALLS_PER_NOTICE) {
        arcs::notify(abi::MCOUNT, current_pid(), u32::from(calls != 0));
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(_: RawTracePointContext) {
    let _ = ERAS.remove(global_pid());
}

/// The pid is free for another process soon after its main thread ends.
#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) {
    if bpf_get_current_pid_tgid() as u32 == global_pid() {
        let _ = ERAS.remove(global_pid());
    }
}
