//! The ids of a thread whose pid namespace lies below the recorder's, where that is not the first.
//!
//! No helper gives those. They are read from the thread's `struct pid`, which has a number for each level of namespaces.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::abi::PidLayout;
use crate::current_ids;

/// The size of a `struct upid`, which begins with its number.
const UPID_BYTES: u64 = 16;

/// Zeros, unless the recorder needs it and the kernel has type information.
#[map]
static PID_LAYOUT: Array<PidLayout> = Array::with_max_entries(1, 0);

/// Zero if it can't be read.
#[inline(always)]
pub fn read(address: u64, offset: u64) -> u64 {
    let mut value = 0_u64;
    // SAFETY: the helper checks the address, and fills that many bytes or zeroes them.
    unsafe {
        bpf_probe_read_kernel(
            (&raw mut value).cast(),
            8,
            address.wrapping_add(offset) as *const c_void,
        )
    };
    value
}

/// The recorder can't see how deep its own namespace is. Any thread in there shows that, as the recorder itself does
/// when it first leaves the CPU.
#[inline(always)]
pub fn learn_home_level() {
    // SAFETY: a map's value lives until the program returns.
    let Some(layout) = PID_LAYOUT.get_ptr_mut(0).map(|layout| unsafe { &mut *layout }) else {
        return;
    };
    if layout.thread_pid != 0 && layout.home_level == 0 && current_ids().0 != 0 {
        // SAFETY: it takes no arguments.
        let pid = read(unsafe { bpf_get_current_task() }, layout.thread_pid);
        layout.home_level = u64::from(read(pid, layout.level) as u32);
    }
}

/// Like [`current_ids`], for a thread that is known to be in the recorder's namespace or below it.
#[inline(always)]
pub fn descendant_ids() -> (u32, u32) {
    let ids = current_ids();
    let Some(layout) = PID_LAYOUT.get(0).filter(|layout| ids.0 == 0 && layout.home_level != 0)
    else {
        return ids;
    };
    let number_of = |task| {
        read(read(task, layout.thread_pid), layout.numbers + UPID_BYTES * layout.home_level) as u32
    };
    // SAFETY: it takes no arguments.
    let task = unsafe { bpf_get_current_task() };
    // A thread that has been reaped has no `struct pid` any more.
    match number_of(task) {
        0 => (0, 0),
        tid => (number_of(read(task, layout.group_leader)), tid),
    }
}
