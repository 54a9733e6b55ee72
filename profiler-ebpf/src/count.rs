//! The uprobe engine: counts arcs at mcount, and follows `moncontrol` and the loader.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{
    bpf_get_attach_cookie, bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_probe_read_user,
};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{Array, HashMap, PerCpuHashMap, RingBuf};
use aya_ebpf::programs::ProbeContext;

use crate::abi::{self, ArcKey, Notice, Process};
use crate::is_current;

#[map]
static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static ARCS: PerCpuHashMap<ArcKey, u64> = PerCpuHashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// Takes what `ARCS` refuses: the kernel can run out of per-CPU memory during a burst of new arcs.
#[map]
static SPILL: HashMap<ArcKey, u64> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static LOSSES: Array<u64> = Array::with_max_entries(2, 0);
#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[uprobe]
fn count(context: ProbeContext) -> u32 {
    // SAFETY: the context is the one that the kernel passed.
    let cookie = unsafe { bpf_get_attach_cookie(context.regs.cast()) };
    let serial = (cookie >> abi::KIND_BITS) as u32;
    let Some(process) = PROCESSES.get_ptr_mut(serial) else { return 0 };
    // SAFETY: a map's value lives until the program returns.
    let process = unsafe { &mut *process };
    // Some kernels scope a probe by address space, which a vfork child shares with its parent.
    let global_pid = bpf_get_current_pid_tgid() >> 32;
    if global_pid != process.global_pid {
        if !is_current(&process.identity) {
            return 0;
        }
        process.global_pid = global_pid;
    }
    let argument = |index| context.arg::<u64>(index).unwrap_or(0);
    match cookie % (1 << abi::KIND_BITS) {
        kind @ (abi::MCOUNT | abi::FENTRY) if process.paused == 0 => {
            let (mut caller, callee) = (argument(0), argument(1));
            if kind == abi::FENTRY {
                caller = caller_of_nested(&context, caller, callee).unwrap_or(caller);
            }
            add(&ArcKey { caller, callee, process: serial, epoch: process.epoch });
        }
        abi::MONSTARTUP => switch(serial, process, true),
        abi::MONCONTROL => {
            let on = argument(0) as u32 != 0;
            if on || process.exiting == 0 {
                switch(serial, process, on);
            }
            process.exiting = 0;
        }
        abi::MCLEANUP => process.exiting = 1,
        abi::LOADER => {
            // The loader's lock keeps other threads from doing the same.
            let ended = process.epoch;
            process.epoch = ended.wrapping_add(1);
            notify(abi::LOADER, serial, ended);
        }
        _ => {}
    }
    0
}

/// A nested function pushes `r10` before it calls `__fentry__`, and glibc takes that for the
/// caller. The true one is the next word on the stack.
#[inline(always)]
fn caller_of_nested(context: &ProbeContext, pushed: u64, callee: u64) -> Option<u64> {
    const POP_R10: u16 = 0x5a41;
    // SAFETY: the helper checks user addresses, and the registers are the kernel's.
    unsafe {
        if bpf_probe_read_user(callee as *const u16).ok()? != POP_R10 {
            return None;
        }
        // The size of __fentry__'s frame is glibc's business, so look for its return address.
        let stack = (*context.regs).rsp as *const [u64; 3];
        (0..16).find_map(|word| match bpf_probe_read_user(stack.byte_add(8 * word)) {
            Ok([first, second, caller]) if first == callee && second == pushed => Some(caller),
            _ => None,
        })
    }
}

/// Uprobe programs can be preempted, so even a per-CPU counter needs an atomic addition.
#[inline(always)]
fn increment(counter: Option<*mut u64>) -> bool {
    #[cfg(target_arch = "bpf")]
    if let Some(counter) = counter {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        // SAFETY: a map's value is aligned, and lives until the program returns.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
    }
    counter.is_some()
}

#[inline(always)]
fn add(key: &ArcKey) {
    if increment(ARCS.get_ptr_mut(key)) || increment(SPILL.get_ptr_mut(key)) {
        return;
    }
    // Another thread may insert the key first, so insert zero and then look again.
    let _ = ARCS.insert(key, 0, BPF_NOEXIST.into());
    if increment(ARCS.get_ptr_mut(key)) {
        return;
    }
    let _ = SPILL.insert(key, 0, BPF_NOEXIST.into());
    if !increment(SPILL.get_ptr_mut(key)) {
        increment(LOSSES.get_ptr_mut(abi::LOST_CALLS));
    }
}

#[inline(always)]
fn switch(serial: u32, process: &mut Process, on: bool) {
    if (process.paused != 0) == on {
        process.paused = u16::from(!on);
        notify(abi::MONCONTROL, serial, u32::from(on));
    }
}

#[inline(always)]
fn notify(kind: u64, process: u32, value: u32) {
    // SAFETY: it takes no arguments.
    let notice = Notice { time: unsafe { bpf_ktime_get_ns() }, kind, process, value };
    if NOTICES.output::<Notice>(notice, BPF_RB_NO_WAKEUP.into()).is_err() {
        increment(LOSSES.get_ptr_mut(abi::LOST_NOTICES));
    }
}
