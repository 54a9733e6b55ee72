//! Finding a call's arc at a probe, and adding one to it.

use core::ptr::read_volatile;

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_ktime_get_ns, bpf_probe_read_user};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuHashMap, RingBuf};
use aya_ebpf::programs::ProbeContext;

use crate::abi::{self, ArcKey, Cookie, Notice};

#[map]
static ARCS: PerCpuHashMap<ArcKey, u64> = PerCpuHashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// Takes what `ARCS` refuses: the kernel can run out of per-CPU memory during a burst of new arcs.
#[map]
static SPILL: HashMap<ArcKey, u64> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static LOSSES: Array<u64> = Array::with_max_entries(3, 0);
#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Must come before any branch: for a kernel without cookies, the loader puts a constant in its place.
#[inline(always)]
pub fn cookie(context: &ProbeContext) -> Cookie {
    // SAFETY: the context is the one that the kernel passed, and any bits are a valid cookie.
    unsafe { core::mem::transmute(bpf_get_attach_cookie(context.regs.cast())) }
}

/// Counts the call that a probe has met, if it is of a kind that counts.
#[inline(always)]
pub fn count(context: &ProbeContext, cookie: Cookie, process: u32, map_version: u32) {
    // SAFETY: the registers are the kernel's.
    let registers = unsafe { &*context.regs };
    // SAFETY: the helper checks user addresses.
    let word = |address: u64| unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0);
    let (caller, callee) = match cookie.kind {
        abi::MCOUNT => {
            let (pushed, callee) = (registers.rdi, registers.rsi);
            (caller_of_nested(context, pushed, callee).unwrap_or(pushed), callee)
        }
        kind @ (abi::ON_STACK | abi::IN_FRAME) => {
            // SAFETY: these are references. Plain reads would become one at a computed offset,
            // which older verifiers refuse.
            let (rsp, rbp) =
                unsafe { (read_volatile(&registers.rsp), read_volatile(&registers.rbp)) };
            let base = if kind == abi::ON_STACK { rsp } else { rbp };
            (word(base + u64::from(cookie.caller)), registers.rip + u64::from(cookie.callee))
        }
        _ => return,
    };
    add(&ArcKey { caller, callee, process, map_version });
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
#[cfg_attr(not(target_arch = "bpf"), allow(unused_variables))]
pub fn add_to(counter: Option<*mut u64>, amount: u64) -> bool {
    #[cfg(target_arch = "bpf")]
    if let Some(counter) = counter {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        // SAFETY: a map's value is aligned, and lives until the program returns.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
    }
    counter.is_some()
}

#[inline(always)]
fn increment(counter: Option<*mut u64>) -> bool {
    add_to(counter, 1)
}

#[inline(always)]
pub fn add(key: &ArcKey) {
    if increment(ARCS.get_ptr_mut(key)) || increment(SPILL.get_ptr_mut(key)) {
        return;
    }
    // Another thread may insert the key first, so insert zero and then look again.
    let _ = ARCS.insert(key, 0, BPF_NOEXIST.into());
    increment(LOSSES.get_ptr_mut(abi::ARCS_MADE));
    if increment(ARCS.get_ptr_mut(key)) {
        return;
    }
    let _ = SPILL.insert(key, 0, BPF_NOEXIST.into());
    increment(LOSSES.get_ptr_mut(abi::ARCS_MADE));
    if !increment(SPILL.get_ptr_mut(key)) {
        increment(LOSSES.get_ptr_mut(abi::LOST_CALLS));
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn notify(time: u64, kind: impl Into<u64>, process: u32, value: u32) {
    let notice = Notice { time, kind: kind.into(), process, value };
    if NOTICES.output::<Notice>(notice, BPF_RB_NO_WAKEUP.into()).is_err() {
        increment(LOSSES.get_ptr_mut(abi::LOST_NOTICES));
    }
}
