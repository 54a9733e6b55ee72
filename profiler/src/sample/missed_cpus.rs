//! Noticing that a launched program has run on a CPU that has no rings.

use std::io;

use perf_event::Counter;
use perf_event::events::Software;

use super::plan::Plan;

/// One event, counted on all CPUs and on each of those that have rings.
struct Comparison {
    everywhere: Counter,
    with_rings: Vec<Counter>,
}

impl Comparison {
    fn open(plan: &Plan, event: Software, cpus: &[u32]) -> io::Result<Comparison> {
        let on_cpu = |&cpu: &u32| plan.counter(event).one_cpu(cpu as usize).build();
        let with_rings = cpus.iter().map(on_cpu).collect::<io::Result<_>>()?;
        Ok(Comparison { everywhere: plan.counter(event).build()?, with_rings })
    }

    /// The total, and the part of it on other CPUs. The total is read first, so that a program which
    /// is still running can only make that part too small.
    fn read(&mut self) -> (u64, u64) {
        let total = self.everywhere.read().unwrap_or(0);
        let seen = self.with_rings.iter_mut().filter_map(|counter| counter.read().ok()).sum();
        (total, total.saturating_sub(seen))
    }
}

pub struct MissedCpus {
    time: Comparison,
    /// No program or library starts without some, however short its time is.
    page_faults: Comparison,
}

impl MissedCpus {
    pub fn open(plan: &Plan, cpus: &[u32]) -> io::Result<MissedCpus> {
        Ok(MissedCpus {
            time: Comparison::open(plan, Software::TASK_CLOCK, cpus)?,
            page_faults: Comparison::open(plan, Software::PAGE_FAULTS, cpus)?,
        })
    }

    pub fn exist(&mut self) -> bool {
        let (total, elsewhere) = self.time.read();
        // The clocks start and stop one after another, so they never agree exactly.
        elsewhere > (total / 50).max(2_000_000) || self.page_faults.read().1 > 0
    }
}
