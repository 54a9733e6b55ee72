//! Keeps the samples of some processes and their descendants, out of those of whole CPUs.
//!
//! Descendants are known by the address of their task, which needs no kernel type information.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;

use crate::current_pid;

#[map]
static ROOTS: HashMap<u32, u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static TASKS: HashMap<u64, u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[inline(always)]
pub fn is_wanted() -> bool {
    // SAFETY: it takes no arguments.
    let task = unsafe { bpf_get_current_task() };
    TASKS.get_ptr(task).is_some() || ROOTS.get_ptr(current_pid()).is_some()
}

/// The kernel records a sample only if this returns nonzero. aya's macro would always return 0.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn keep_sample(_: *mut c_void) -> u32 {
    // SAFETY: it takes no arguments.
    crate::waits::on_seen_running(unsafe { bpf_get_current_task() });
    u32::from(is_wanted())
}

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) {
    let child: u64 = context.arg(1);
    let _ = if is_wanted() { TASKS.insert(child, 1, 0) } else { TASKS.remove(child) };
}

#[raw_tracepoint]
fn sched_process_free(context: RawTracePointContext) {
    let _ = TASKS.remove(context.arg::<u64>(0));
}
