//! How large an arena a running process can be given without harm.

use procfs::process::LimitValue;
use procfs::{Current, Meminfo};

use super::abi::SMALL_SEGMENT;
use crate::target::process::Status;
use crate::target::running::Running;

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
    let free = |it: Meminfo| it.commit_limit?.checked_sub(it.committed_as);
    (Meminfo::current().ok().and_then(free).unwrap_or(0) / 64).min(MOST_COMMITTED)
}

/// The size of a process's segment, and of the part that stays mapped at first.
///
/// All of it is mapped for a moment, which a limit would refuse and a lock would fill. The part
/// that stays counts against the limit of a later `mlockall`, and otherwise serves many recordings.
pub fn sizes(process: &Running, status: &Status, user: u32) -> (u64, u64) {
    let limits = procfs::process::Process::new(process.tid as i32).and_then(|it| it.limits());
    let Ok(limits) = limits else { return (SMALL_SEGMENT, SMALL_VIEW) };
    let spare = match limits.max_address_space.soft_limit {
        _ if status.number("VmLck") != 0 => 0,
        LimitValue::Unlimited => u64::MAX,
        LimitValue::Value(most) => {
            most.saturating_sub(u64::from(status.number("VmSize")) << 10) / 8
        }
    };
    let capacity = 1 << spare.min(most_to_commit()).max(SMALL_SEGMENT).ilog2();
    let may_lock_much =
        user == 0 || matches!(limits.max_locked_memory.soft_limit, LimitValue::Unlimited);
    (capacity, if may_lock_much && capacity == super::CAPACITY { LARGE_VIEW } else { SMALL_VIEW })
}
