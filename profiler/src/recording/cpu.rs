//! How much CPU time the run used, by the kernel's accounts.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use procfs::{CurrentSI, KernelStats};

use super::timeline::Snapshot;
use crate::target::process;

/// The clocks at the start of a run.
pub struct Accounts {
    children_ns: u64,
    stolen_ns: u64,
}

fn tick_ns() -> u64 {
    1_000_000_000 / procfs::ticks_per_second()
}

impl Accounts {
    pub fn now() -> Accounts {
        let children =
            getrusage(UsageWho::RUSAGE_CHILDREN).map(|used| used.user_time() + used.system_time());
        let stolen = KernelStats::current().ok().and_then(|stats| stats.total.steal);
        Accounts {
            children_ns: children.map_or(0, |time| time.num_nanoseconds() as u64),
            stolen_ns: stolen.unwrap_or(0) * tick_ns(),
        }
    }

    /// Gives every thread its CPU time, and the run whatever is left over.
    ///
    /// perf's clocks miss the end of an exit, and run on while a hypervisor has taken the CPU away.
    /// `getrusage` has neither fault, but misses a process that nobody has waited for.
    pub fn settle(&self, snapshot: &mut Snapshot) {
        let Snapshot { measurements, running, .. } = snapshot;
        let (sampled, now) = (measurements.sampled_ns(), Accounts::now());
        let mut waited_for = now.children_ns - self.children_ns;
        for id in running {
            let thread = &mut measurements.threads[id.index()];
            let live =
                process::cpu_ns(measurements.processes[thread.process.index()].pid, thread.tid);
            waited_for += live.unwrap_or(0);
            thread.cpu_ns = live.unwrap_or(0).max(sampled[id.index()]);
        }
        let in_threads: u64 = measurements.threads.iter().map(|thread| thread.cpu_ns).sum();
        let may_be_stolen = if now.stolen_ns == 0 {
            0
        } else {
            now.stolen_ns.saturating_sub(self.stolen_ns) + tick_ns()
        };
        let total = waited_for.max(in_threads - may_be_stolen.min(in_threads / 2));
        if total < in_threads {
            for thread in &mut measurements.threads {
                thread.cpu_ns =
                    (u128::from(thread.cpu_ns) * u128::from(total) / u128::from(in_threads)) as u64;
            }
        }
        measurements.run.other_cpu_ns = total.saturating_sub(in_threads);
    }
}
