//! arcprof's eBPF programs. `cargo xtask build-ebpf` compiles them into `profiler/`.
//!
//! Every map is declared with the least size. The loader enlarges those that it will use.

#![no_std]
// `core` has no atomic addition for this target. On the host the crate is only type-checked.
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]
#![allow(unsafe_code, missing_docs, reason = "aya's macros export raw, undocumented symbols")]

#[path = "../../profiler/src/sys/bpf/abi.rs"]
mod abi;
mod arcs;
mod attached;
mod execs;
mod filter;
mod launched;
mod nested;
mod timers;
mod waits;

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_ns_current_pid_tgid};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The recorder, or zeros if it is in the first pid namespace.
#[map]
static HOME: Array<abi::Identity> = Array::with_max_entries(1, 0);

/// This thread's pid and tid, or zeros unless it is in the same pid namespace as `other`.
#[inline(always)]
fn ids_beside(other: &abi::Identity) -> (u32, u32) {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (other.namespace_device, other.namespace_inode);
    // SAFETY: the helper fills in `ids`, whose size it is given, or zeroes it.
    unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size_of_val(&ids) as u32) };
    (ids.tgid, ids.pid)
}

#[inline(always)]
fn is_current(process: &abi::Identity) -> bool {
    u64::from(ids_beside(process).0) == process.pid
}

#[inline(always)]
fn global_pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// This thread's pid and tid as the recorder knows them, or zeros if those can't be told.
#[inline(always)]
fn current_ids() -> (u32, u32) {
    match HOME.get(0).filter(|home| home.pid != 0) {
        Some(home) => ids_beside(home),
        None => {
            let ids = bpf_get_current_pid_tgid();
            ((ids >> 32) as u32, ids as u32)
        }
    }
}

#[inline(always)]
fn current_pid() -> u32 {
    current_ids().0
}

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
