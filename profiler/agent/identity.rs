//! Which process a table belongs to.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::process::PROCESS;
use crate::table::Label;
use crate::tcb::Tcb;
use crate::{mappings, sys};

/// Pids below this are given out only while a namespace is new.
const RESERVED_PIDS: u32 = 300;

/// The process is in a pid namespace that is not the recorder's.
static FOREIGN: AtomicBool = AtomicBool::new(false);
/// The pid of this process or the nearest ancestor that knew its own, and the control block of
/// that one's main thread if it has made a call. A fork inherits both.
static LAST_PID: AtomicU32 = AtomicU32::new(0);
static MAIN_TCB: AtomicUsize = AtomicUsize::new(0);

/// `pid` is that of the recorded process. It need not be ours: a child may reach the trampoline first.
pub fn open(foreign: bool, pid: u32) {
    FOREIGN.fetch_or(foreign, Relaxed);
    let _ = LAST_PID.compare_exchange(0, pid, Relaxed, Relaxed);
}

fn set_pid(pid: u32) {
    visible(pid);
    PROCESS.pid.store(pid, Relaxed);
    LAST_PID.store(pid, Relaxed);
}

/// Learns the pid from a calling thread. Returns false for a thread whose control block is
/// another process's, as after a vfork or a fork made without libc.
pub fn settle(tcb: Tcb) -> bool {
    if PROCESS.pid.load(Relaxed) == 0 {
        let own_tid = tid(tcb);
        if tcb.address == MAIN_TCB.load(Relaxed) && ![0, LAST_PID.load(Relaxed)].contains(&own_tid)
        {
            // The main thread has forked, and libc has written the child's pid here.
            set_pid(own_tid);
        } else if own_tid == sys::gettid() {
            MAIN_TCB.store(0, Relaxed);
            set_pid(sys::getpid());
        } else {
            return false;
        }
    }
    if tid(tcb) == PROCESS.pid.load(Relaxed) {
        MAIN_TCB.store(tcb.address, Relaxed);
    }
    true
}

/// The id of the thread that the control block was made for, or 0 if that is not known.
pub fn tid(tcb: Tcb) -> u32 {
    if tcb.is_unnumbered_main() { LAST_PID.load(Relaxed) } else { tcb.id().unwrap_or(0) }
}

/// Never 0, even if a signal handler forks in the middle.
pub fn pid() -> u32 {
    let mut pid = PROCESS.pid.load(Relaxed);
    if pid == 0 {
        MAIN_TCB.store(0, Relaxed);
        pid = sys::getpid();
        set_pid(pid);
    }
    pid
}

/// `pid`, or 0 if the recorder knows this process by another number.
pub fn visible(pid: u32) -> u32 {
    if pid == 1 || pid < RESERVED_PIDS.min(LAST_PID.load(Relaxed)) {
        FOREIGN.store(true, Relaxed);
    }
    if FOREIGN.load(Relaxed) { 0 } else { pid }
}

pub fn label(pid: u32, tid: u32) -> Label {
    let (pid, snapshot) = (visible(pid), mappings::SNAPSHOT.load(Relaxed));
    // In this order, so that the time is never from before the version.
    let (map_version, since) = (mappings::version(), mappings::recently());
    Label { pid, tid: if pid == 0 { 0 } else { tid }, snapshot, map_version, since }
}
