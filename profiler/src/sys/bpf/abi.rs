//! What the eBPF programs and the recorder agree on. `profiler-ebpf` compiles this file too.

/// What a probe tells its program.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Cookie {
    /// One of the kinds below.
    pub kind: u8,
    /// In a prologue: how far above the stack or frame pointer the return address is.
    pub caller: u8,
    /// In a prologue: how far ahead the call of mcount ends.
    pub callee: u16,
    /// The serial number of a launched process.
    pub serial: u32,
}

/// The function that mcount and `__fentry__` call, with the caller in `rdi` and the callee in `rsi`.
pub const MCOUNT: u8 = 0;
/// A probe that is there only for its breakpoint.
pub const IDLE: u8 = 1;
pub const MONCONTROL: u8 = 2;
pub const MONSTARTUP: u8 = 3;
pub const MCLEANUP: u8 = 4;
/// The loader's `_dl_debug_state`.
pub const LOADER: u8 = 5;
/// A function's own prologue, before its frame pointer is set and after.
pub const ON_STACK: u8 = 6;
pub const IN_FRAME: u8 = 7;
/// A `ret`, and the instruction after a call.
pub const AT_RETURN: u8 = 8;
pub const PAST_RETURN: u8 = 9;
/// A `ret` that is not the timed function's own.
pub const AT_OTHER_RETURN: u8 = 10;
/// The start of an exception or a `longjmp`.
pub const ESCAPE: u8 = 11;
/// A `ret` that is all of a timed function. Two probes there could run in either order.
pub const AT_ONCE: u8 = 12;

/// In an attached process, `process` and `map_version` of an [`ArcKey`] are one number: the microsecond
/// at which the version began, shifted by this, and the pid.
pub const PID_BITS: u32 = 22;

/// Cells of the `LOSSES` map.
pub const LOST_CALLS: u32 = 0;
pub const LOST_NOTICES: u32 = 1;
/// No loss: it goes up whenever an arc is added to the maps.
pub const ARCS_MADE: u32 = 2;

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
    /// Goes up whenever the loader runs, after which an address may mean another function.
    pub map_version: u32,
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
    pub map_version: u32,
}

/// A map version has ended (`LOADER`), profiling was switched (`MONCONTROL`), or an attached process
/// is making calls (`MCOUNT`).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Notice {
    pub time: u64,
    pub kind: u64,
    pub process: u32,
    /// The version, or 1 for on and 0 for off, or 0 for a first call and 1 for many.
    pub value: u32,
}

/// Cells of the `WAIT_CELLS` map: how much waiting a stack stands for, how much found no room, how much found none
/// for its stack, and how much was of threads whose ids could not be told.
pub const WAIT_PERIOD: u32 = 0;
pub const LOST_WAITS: u32 = 1;
pub const BARE_WAITS: u32 = 2;
pub const NAMELESS_WAITS: u32 = 3;

/// The offsets of some members of the kernel's `task_struct` and `struct pid`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PidLayout {
    pub thread_pid: u64,
    pub group_leader: u64,
    pub level: u64,
    pub numbers: u64,
    /// How many pid namespaces lie above the recorder's. The program fills this in.
    pub home_level: u64,
}

/// Where the kernel has a process's `ITIMER_PROF`: `signal` in its `task_struct`, and the others in what that points to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TimerLayout {
    pub signal: u64,
    pub expires: u64,
    pub interval: u64,
}

/// A thread that has been seen to leave the CPU.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Waiter {
    /// When it left, or 0 while it runs.
    pub since: u64,
    /// When it was woken after that. Until then it is 0, or the largest number if it is known to be blocked.
    pub woken: u64,
    /// The short waits that have yet to be reported: blocked, and waiting for a CPU.
    pub sums: [u64; 2],
    /// Its own period, which starts small so that a short thread gets stacks too.
    pub period: u64,
    pub pid: u32,
    pub tid: u32,
}

/// Waiting that has ended.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub time: u64,
    /// For the time blocked and the time waiting for a CPU: when it ended, and how much it stands for.
    pub ends: [u64; 2],
    pub amounts: [u64; 2],
    pub pid: u32,
    pub tid: u32,
    /// Unless it is 0, this is the thread's first report, and only says since when it has run.
    pub first_run: u64,
}

pub const WAIT_CHAIN: usize = 127;
pub const WAIT_PAGES: usize = 4;

/// A thread's state in user space, as it was when it last left the CPU.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WaitStack {
    pub wait: Wait,
    /// The kernel's `pt_regs`.
    pub registers: [u64; 21],
    /// A page above the stack that could not be read. Trying that again would cost a fault.
    pub unreadable: u64,
    pub chain_bytes: u64,
    pub stack_bytes: u64,
    pub chain: [u64; WAIT_CHAIN],
    pub stack: [u8; WAIT_PAGES * 4096],
}

/// In a timer's cookie, `callee` is the timer's number, with this bit if its entry is to count the call too.
pub const COUNTS: u16 = 1 << 15;
/// In the [`ArcKey`] of a timer, `process` and `map_version` are the pid and the tid. A `callee` below this is
/// the timer's number, and `caller` is then a bucket.
pub const TIMERS: u64 = COUNTS as u64;
/// Each power of two has `1 << BUCKET_BITS` buckets.
pub const BUCKET_BITS: u32 = 6;
/// A timer's [`Notice`] is of a slow call. Its `kind` has the number, and the length shifted by this.
pub const LENGTH_SHIFT: u32 = 15;
