//! What the eBPF programs and the recorder agree on. `profiler-ebpf` compiles this file too.

/// A probe's cookie is its process's serial number, shifted by this, and one of the kinds below.
pub const KIND_BITS: u32 = 8;
/// The call inside mcount, with the caller in `rdi` and the callee in `rsi`.
pub const MCOUNT: u64 = 0;
/// The same call inside `__fentry__`.
pub const FENTRY: u64 = 1;
pub const MONCONTROL: u64 = 2;
pub const MONSTARTUP: u64 = 3;
pub const MCLEANUP: u64 = 4;
/// The loader's `_dl_debug_state`.
pub const LOADER: u64 = 5;

/// Cells of the `LOSSES` map.
pub const LOST_CALLS: u32 = 0;
pub const LOST_NOTICES: u32 = 1;

/// A process, as one pid namespace numbers it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Identity {
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub pid: u64,
}

/// A probed process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Process {
    pub identity: Identity,
    /// Its pid in the first namespace, which is cheaper to compare. The program fills this in.
    pub global_pid: u64,
    /// Goes up whenever the loader acts, after which an address may mean another function.
    pub epoch: u32,
    pub paused: u16,
    /// `_mcleanup` has begun, so the next pause is glibc's and not the program's.
    pub exiting: u16,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct ArcKey {
    pub caller: u64,
    pub callee: u64,
    pub process: u32,
    pub epoch: u32,
}

/// An epoch has ended (`LOADER`), or profiling was switched (`MONCONTROL`).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Notice {
    pub time: u64,
    pub kind: u64,
    pub process: u32,
    /// The epoch, or 1 for on and 0 for off.
    pub value: u32,
}
