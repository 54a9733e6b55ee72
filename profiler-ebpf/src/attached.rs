//! The uprobe engine for processes that nobody holds at their fork or exec.
//!
//! It counts in whichever process meets a probe, and needs no word from the recorder first.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{map, raw_tracepoint, uprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};

use crate::abi::{self, PID_BITS};
use crate::arcs::{self, notify, now};
use crate::{current_pid, execs, global_pid};

/// A process sends a notice at a map version's first call, and after every this many.
const CALLS_PER_NOTICE: u64 = 1 << 14;

#[repr(C)]
struct MapVersion {
    key: u64,
    /// Roughly, since threads add to it without a lock.
    calls: u64,
}

/// By global pid. A process whose entry is evicted merely begins a new version.
#[map]
static MAP_VERSIONS: LruHashMap<u32, MapVersion> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
fn version_from(time: u64) -> MapVersion {
    MapVersion { key: (time / 1000) << PID_BITS | u64::from(current_pid()), calls: 0 }
}

#[uprobe]
fn count_attached(context: ProbeContext) -> u32 {
    let (cookie, pid) = (arcs::cookie(&context), global_pid());
    if cookie.kind == abi::LOADER {
        let time = now();
        let _ = MAP_VERSIONS.insert(pid, version_from(time), 0);
        notify(time, abi::LOADER, current_pid(), 0);
    }
    if matches!(cookie.kind, abi::LOADER | abi::IDLE) {
        return 0;
    }
    let known = MAP_VERSIONS.get_ptr_mut(pid).or_else(|| {
        let _ = MAP_VERSIONS.insert(pid, version_from(now()), BPF_NOEXIST.into());
        MAP_VERSIONS.get_ptr_mut(pid)
    });
    let (key, calls) = match known {
        // SAFETY: a map's value lives until the program returns.
        Some(version) => unsafe {
            let calls = (*version).calls;
            (*version).calls = calls + 1;
            ((*version).key, calls)
        },
        None => (version_from(now()).key, 0),
    };
    arcs::count(&context, cookie, key as u32, (key >> 32) as u32);
    if calls.is_multiple_of(CALLS_PER_NOTICE) {
        execs::on_call(pid);
        notify(now(), abi::MCOUNT, current_pid(), u32::from(calls != 0));
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) {
    let _ = MAP_VERSIONS.remove(global_pid());
    execs::on_exec(&context);
}

/// The pid is free for another process soon after its main thread ends.
#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) {
    if bpf_get_current_pid_tgid() as u32 == global_pid() {
        let _ = MAP_VERSIONS.remove(global_pid());
        execs::on_main_thread_exit();
    }
}
