//! Timing calls by a probe at the entry and one at each place where they end. A return probe would replace
//! the return address, which breaks exceptions and coroutines.

use core::ptr::read_volatile;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_probe_read_user};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{LruHashMap, ProgramArray};
use aya_ebpf::programs::ProbeContext;

use crate::abi::{self, ArcKey, BUCKET_BITS};
use crate::arcs::{self, notify, now};
use crate::current_ids;

/// By where its return address is, the process and the timer: a call's return address, and when it began.
#[map]
static OPEN_CALLS: LruHashMap<[u64; 2], [u64; 2]> = LruHashMap::with_max_entries(1, 0);
/// By thread and timer, the lengths of the slowest calls. The recorder hears of each that gets in.
#[map]
static SLOWEST: LruHashMap<u64, [u64; 10]> = LruHashMap::with_max_entries(1, 0);

/// By global tid, when the thread's last exception or `longjmp` began.
#[map]
static ESCAPES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1, 0);

/// It stays empty. Newer kernels give a program with a large frame one stack for each CPU, which a uprobe's
/// program shares with any thread that preempts it. They don't do that to one that may make a tail call.
#[map]
static NO_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// The length's top bits, and how far those were shifted.
#[inline(always)]
fn bucket(length: u64) -> u64 {
    let mut shift = 0;
    for step in [32, 16, 8, 4, 2, 1] {
        if length >> (shift + step) >= 1 << BUCKET_BITS {
            shift += step;
        }
    }
    (length >> shift) + (shift << BUCKET_BITS)
}

/// Puts the length among the slowest, which are kept in order. Returns whether it belongs there.
#[inline(always)]
fn is_among_slowest(key: u64, mut length: u64) -> bool {
    let Some(slowest) = SLOWEST.get_ptr_mut(key).or_else(|| {
        let _ = SLOWEST.insert(key, [0; 10], BPF_NOEXIST.into());
        SLOWEST.get_ptr_mut(key)
    }) else {
        return true;
    };
    // SAFETY: a map's value lives until the program returns.
    let slowest = unsafe { &mut *slowest };
    let is_it = length > slowest[9];
    for other in slowest.iter_mut().filter(|_| is_it) {
        (*other, length) = (length.max(*other), length.min(*other));
    }
    is_it
}

#[uprobe]
fn time_call(context: ProbeContext) -> u32 {
    let (cookie, time) = (arcs::cookie(&context), now());
    // SAFETY: the context is the one that the kernel passed.
    unsafe { NO_PROGRAMS.tail_call(&context, 0) };
    let thread = bpf_get_current_pid_tgid() as u32;
    if cookie.kind == abi::ESCAPE {
        let _ = ESCAPES.insert(thread, time, 0);
        return 0;
    }
    // SAFETY: the registers are the kernel's. Plain reads would become one at a computed offset, which
    // older verifiers refuse.
    let [rsp, rbp, rip] = unsafe {
        let registers = &*context.regs;
        [
            read_volatile(&registers.rsp),
            read_volatile(&registers.rbp),
            read_volatile(&registers.rip),
        ]
    };
    let slot = match cookie.kind {
        abi::IN_FRAME => rbp + u64::from(cookie.caller),
        abi::PAST_RETURN => rsp - 8,
        abi::AT_RETURN | abi::AT_OTHER_RETURN => rsp,
        _ => rsp + u64::from(cookie.caller),
    };
    // SAFETY: the helper checks user addresses.
    let returns = unsafe { bpf_probe_read_user(slot as *const u64) }.unwrap_or(0);
    let (timer, pid, tid) =
        (u64::from(cookie.callee) % abi::TIMERS, cookie.serial, current_ids().1);
    let key = [slot, u64::from(pid) << 32 | timer];
    let length = if matches!(cookie.kind, abi::ON_STACK | abi::IN_FRAME | abi::AT_ONCE) {
        if cookie.callee & abi::COUNTS != 0 {
            arcs::add(&ArcKey { caller: returns, callee: rip + 1, process: pid, map_version: tid });
        }
        if cookie.kind != abi::AT_ONCE {
            let _ = OPEN_CALLS.insert(key, [returns, now()], 0);
            return 0;
        }
        // It takes less than the clock can show.
        1
    // SAFETY: a map's value lives until the program returns.
    } else if let Some(&[expected, began]) = unsafe { OPEN_CALLS.get(key) }
        && expected == returns
        // The call may have been left that way, and this be the end of another function's from the same place.
        // SAFETY: as above.
        && (cookie.kind == abi::AT_RETURN || unsafe { ESCAPES.get(thread) }.is_none_or(|&it| it < began))
    {
        let _ = OPEN_CALLS.remove(key);
        time.saturating_sub(began)
    } else {
        return 0;
    };
    arcs::add(&ArcKey { caller: bucket(length), callee: timer, process: pid, map_version: tid });
    if is_among_slowest(u64::from(tid) << 32 | timer, length) {
        notify(time, length << abi::LENGTH_SHIFT | timer, pid, tid);
    }
    0
}
