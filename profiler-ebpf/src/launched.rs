//! The uprobe engine for a launched program, which follows `moncontrol` and the loader.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::ProbeContext;

use crate::abi::{self, Process};
use crate::arcs::{self, notify, now};
use crate::is_current;

#[map]
static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[uprobe]
fn count_launched(context: ProbeContext) -> u32 {
    let cookie = arcs::cookie(&context);
    let serial = cookie.serial;
    let Some(process) = PROCESSES.get_ptr_mut(serial) else { return 0 };
    // SAFETY: a map's value lives until the program returns.
    let process = unsafe { &mut *process };
    // Some kernels scope a probe by address space, which a vfork child shares with its parent.
    let global_pid = u64::from(crate::global_pid());
    if global_pid != process.global_pid {
        if !is_current(&process.identity) {
            return 0;
        }
        process.global_pid = global_pid;
    }
    match cookie.kind {
        abi::MONSTARTUP => switch(serial, process, true),
        abi::MONCONTROL => {
            let on = context.arg::<u64>(0).unwrap_or(0) as u32 != 0;
            if on || process.exiting == 0 {
                switch(serial, process, on);
            }
            process.exiting = 0;
        }
        abi::MCLEANUP => process.exiting = 1,
        abi::LOADER => {
            // The loader's lock keeps other threads from doing the same.
            let ended = process.map_version;
            process.map_version = ended.wrapping_add(1);
            notify(now(), abi::LOADER, serial, ended);
        }
        _ if process.paused == 0 => arcs::count(&context, cookie, serial, process.map_version),
        _ => {}
    }
    0
}

#[inline(always)]
fn switch(serial: u32, process: &mut Process, on: bool) {
    if (process.paused != 0) == on {
        process.paused = u16::from(!on);
        notify(now(), abi::MONCONTROL, serial, u32::from(on));
    }
}
