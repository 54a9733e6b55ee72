//! How large an arena a running process can be given without harm.

use anyhow::{Result, ensure};
use procfs::process::{Limit, LimitValue};
use procfs::{Current, Meminfo};

use crate::instrument::abi::SMALL_SEGMENT;
use crate::target::process::Status;
use crate::target::running::Running;

/// The agent and its first view take less than a third of this.
const LEAST_SPARE: u64 = 8 << 20;
const SMALL_VIEW: u64 = 1 << 20;
const LARGE_VIEW: u64 = 64 << 20;
/// The most that a segment may take of a machine that does not overcommit memory.
const MOST_COMMITTED: u64 = 64 << 20;

/// Under strict overcommit, the whole of a segment is committed for as long as its process lives.
fn most_to_commit() -> u64 {
    const STRICT: &str = "2\n";
    if std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode != STRICT) {
        return super::CAPACITY;
    }
    let free = |memory: Meminfo| memory.commit_limit?.checked_sub(memory.committed_as);
    (Meminfo::current().ok().and_then(free).unwrap_or(0) / 64).min(MOST_COMMITTED)
}

/// The inline engine would take too much of what one of the process's limits leaves it.
#[derive(Debug)]
pub struct NoRoom(&'static str);

impl std::fmt::Display for NoRoom {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "its limit on {} leaves too little room for the inline engine", self.0)
    }
}

/// The size of a process's segment, and of the part that stays mapped at first.
///
/// All of it is mapped for a moment, which a limit would refuse and a lock would fill. The part
/// that stays counts against the limit of a later `mlockall`, and otherwise serves many recordings.
pub fn sizes(process: &Running, status: &Status, user: u32) -> Result<(u64, u64)> {
    let limits = procfs::process::Process::new(process.tid as i32)?.limits()?;
    let bytes = |field| u64::from(status.number(field)) << 10;
    let spare = |limit: Limit, used| match limit.soft_limit {
        LimitValue::Value(most) => most.saturating_sub(bytes(used)),
        LimitValue::Unlimited => u64::MAX,
    };
    let addresses = spare(limits.max_address_space, "VmSize");
    let lockable = if user == 0 { u64::MAX } else { spare(limits.max_locked_memory, "VmLck") };
    ensure!(addresses >= LEAST_SPARE, NoRoom("address space (ulimit -v)"));
    // After mlockall, nearly all of its memory is locked.
    let room =
        if 2 * bytes("VmLck") > bytes("VmSize") { lockable.min(addresses) } else { addresses };
    ensure!(room >= LEAST_SPARE, NoRoom("locked memory (ulimit -l)"));
    let ample = if bytes("VmLck") == 0 { (addresses / 8).min(most_to_commit()) } else { 0 };
    let capacity = 1 << ample.max(SMALL_SEGMENT.min(room / 2)).ilog2();
    let is_unlimited = lockable == u64::MAX && capacity == super::CAPACITY;
    Ok((capacity, if is_unlimited { LARGE_VIEW } else { SMALL_VIEW }))
}
