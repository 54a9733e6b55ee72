//! Telling the timer guard of each exec that carries glibc's timer into the next program.

use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap, PerfEventArray};
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::TimerLayout;
use crate::nested::read;
use crate::{current_pid, global_pid};

/// glibc's profiler ticks 100 times a second.
const GLIBCS_INTERVAL_NS: u64 = 10_000_000;

/// By global pid: the processes in whose present program a probe has counted a call.
#[map]
static SLOWED: LruHashMap<u32, u8> = LruHashMap::with_max_entries(1, 0);
/// Zeros, unless the kernel has type information.
#[map]
static TIMER_LAYOUT: Array<TimerLayout> = Array::with_max_entries(1, 0);
/// A ring of pids for each CPU.
#[map]
static EXECS: PerfEventArray<u32> = PerfEventArray::new(0);

#[inline(always)]
pub fn on_call(global_pid: u32) {
    let _ = SLOWED.insert(global_pid, 1, 0);
}

/// `None` if that can't be told.
#[inline(always)]
fn has_glibcs_timer() -> Option<bool> {
    let layout = TIMER_LAYOUT.get(0).filter(|layout| layout.signal != 0)?;
    // SAFETY: it takes no arguments.
    let signal = read(unsafe { bpf_get_current_task() }, layout.signal);
    Some(read(signal, layout.expires) != 0 && read(signal, layout.interval) == GLIBCS_INTERVAL_NS)
}

#[inline(always)]
pub fn on_exec(context: &RawTracePointContext) {
    if SLOWED.remove(global_pid()).is_ok() && has_glibcs_timer() != Some(false) {
        EXECS.output(context, current_pid(), 0);
    }
}

/// Another thread's exec ends the main one too, so a process with the timer is remembered.
#[inline(always)]
pub fn on_main_thread_exit() {
    if SLOWED.get_ptr(global_pid()).is_some() && has_glibcs_timer() != Some(true) {
        let _ = SLOWED.remove(global_pid());
    }
}
