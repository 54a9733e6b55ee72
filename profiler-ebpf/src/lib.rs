//! arcprof's eBPF programs. `cargo xtask build-ebpf` compiles them into `profiler/`.
//!
//! Every map is declared with the least size. The loader enlarges those that it will use.

#![no_std]
// `core` has no atomic addition for this target. On the host the crate is only type-checked.
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]
#![allow(unsafe_code, missing_docs, reason = "aya's macros export raw, undocumented symbols")]

#[path = "../../profiler/src/sys/bpf/abi.rs"]
mod abi;
mod count;
mod filter;

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::bpf_get_ns_current_pid_tgid;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[inline(always)]
fn is_current(process: &abi::Identity) -> bool {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (process.namespace_device, process.namespace_inode);
    // SAFETY: the helper fills in `ids`, whose size it is given.
    let status = unsafe {
        bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size_of_val(&ids) as u32)
    };
    status == 0 && u64::from(ids.tgid) == process.pid
}

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
