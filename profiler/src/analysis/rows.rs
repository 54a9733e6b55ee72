//! Walking the measurements of a selection, at a cost that depends on its own size alone.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Selection;
use crate::profile::{
    Amounts, Budget, Calls, ProcessId, Profile, RunId, SlowCall, Stack, ThreadId, Timing,
};

/// Some threads, and the indices of their rows in each table of measurements. All are in order.
#[derive(Default)]
pub struct Rows {
    threads: Vec<ThreadId>,
    arcs: Vec<u32>,
    stacks: Vec<u32>,
    waits: Vec<u32>,
    timings: Vec<u32>,
    slow_calls: Vec<u32>,
    amounts: Vec<u32>,
    /// Those of the threads' processes that have calls which are known only by process.
    pooled: FxHashSet<ProcessId>,
    /// And those that have such amounts.
    pooled_amounts: FxHashSet<ProcessId>,
}

/// The processes of those of the threads that stand for a whole process.
fn pools(profile: &Profile, threads: impl Iterator<Item = ThreadId>) -> FxHashSet<ProcessId> {
    let threads = threads.map(|id| &profile[id]);
    threads.filter(|thread| thread.tid == 0).map(|thread| thread.process).collect()
}

fn pooled_processes(profile: &Profile) -> FxHashSet<ProcessId> {
    pools(profile, profile.arcs.iter().map(|arc| arc.thread))
}

fn pooled_amounts(profile: &Profile) -> FxHashSet<ProcessId> {
    pools(profile, profile.amounts.iter().map(|row| row.thread))
}

impl Rows {
    /// The rows of each group. No thread may be in two.
    pub(super) fn of_groups(profile: &Profile, groups: Vec<Vec<ThreadId>>) -> Vec<Rows> {
        let mut owners = vec![None; profile.threads.len()];
        let (pooled, pooled_amounts) = (pooled_processes(profile), pooled_amounts(profile));
        let mut all = Vec::with_capacity(groups.len());
        for mut threads in groups {
            threads.sort_unstable();
            threads.iter().for_each(|id| owners[id.index()] = Some(all.len()));
            let processes = threads.iter().map(|&id| profile[id].process);
            let pooled = processes.clone().filter(|id| pooled.contains(id)).collect();
            let pooled_amounts = processes.filter(|id| pooled_amounts.contains(id)).collect();
            all.push(Rows { threads, pooled, pooled_amounts, ..Rows::default() });
        }
        type List = fn(&mut Rows) -> &mut Vec<u32>;
        let mut deal = |threads: &mut dyn Iterator<Item = ThreadId>, list: List| {
            for (thread, row) in threads.zip(0..) {
                if let Some(owner) = owners[thread.index()] {
                    list(&mut all[owner]).push(row);
                }
            }
        };
        deal(&mut profile.arcs.iter().map(|arc| arc.thread), |rows| &mut rows.arcs);
        deal(&mut profile.stacks.iter().map(|stack| stack.thread), |rows| &mut rows.stacks);
        deal(&mut profile.waits.iter().map(|wait| wait.thread), |rows| &mut rows.waits);
        deal(&mut profile.timings.iter().map(|timing| timing.thread), |rows| &mut rows.timings);
        deal(&mut profile.slow_calls.iter().map(|call| call.thread), |rows| &mut rows.slow_calls);
        deal(&mut profile.amounts.iter().map(|row| row.thread), |rows| &mut rows.amounts);
        all
    }
}

impl Selection {
    fn pick<'a, T>(
        &self,
        table: &'a [T],
        list: fn(&Rows) -> &[u32],
    ) -> impl Iterator<Item = (usize, &'a T)> {
        let picked = self.chosen.as_deref().map(list);
        let places = 0..picked.map_or(table.len(), <[u32]>::len);
        places.map(move |at| picked.map_or(at, |rows| rows[at] as usize)).map(|at| (at, &table[at]))
    }

    pub fn has(&self, thread: ThreadId) -> bool {
        self.chosen.as_ref().is_none_or(|rows| rows.threads.binary_search(&thread).is_ok())
    }

    pub fn threads(&self, profile: &Profile) -> impl Iterator<Item = ThreadId> {
        let picked = self.chosen.as_ref().map(|rows| &rows.threads);
        let places = 0..picked.map_or(profile.threads.len(), Vec::len);
        places.map(move |at| picked.map_or(ThreadId::at(at), |threads| threads[at]))
    }

    /// The runs that its threads are in, in order.
    pub fn runs(&self, profile: &Profile) -> Vec<RunId> {
        let mut runs: Vec<_> = match self.chosen {
            None => (0..profile.runs.len()).map(RunId::at).collect(),
            Some(_) => self.threads(profile).map(|id| profile.run_of(id)).collect(),
        };
        runs.sort_unstable();
        runs.dedup();
        runs
    }

    /// Its processes that have calls which are known only by process, in any of their threads.
    pub(super) fn pooled_processes(&self, profile: &Profile) -> FxHashSet<ProcessId> {
        self.chosen.as_ref().map_or_else(|| pooled_processes(profile), |rows| rows.pooled.clone())
    }

    /// Likewise for amounts.
    pub(super) fn pooled_amounts(&self, profile: &Profile) -> FxHashSet<ProcessId> {
        let chosen = self.chosen.as_ref();
        chosen.map_or_else(|| pooled_amounts(profile), |rows| rows.pooled_amounts.clone())
    }

    pub fn amounts<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Amounts> {
        self.pick(&profile.amounts, |rows| &rows.amounts).map(|(_, row)| row)
    }

    pub fn arcs<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Calls> {
        self.pick(&profile.arcs, |rows| &rows.arcs).map(|(_, arc)| arc)
    }

    pub fn timings<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Timing> {
        self.pick(&profile.timings, |rows| &rows.timings).map(|(_, timing)| timing)
    }

    pub fn slow_calls<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a SlowCall> {
        self.pick(&profile.slow_calls, |rows| &rows.slow_calls).map(|(_, call)| call)
    }

    /// The CPU time of its threads in each run. The whole profile also has that of no thread.
    pub(super) fn budgets(&self, profile: &Profile) -> FxHashMap<RunId, Budget> {
        if self.chosen.is_none() {
            return (0..).map(RunId).zip(profile.budgets(None)).collect();
        }
        let mut budgets = FxHashMap::<_, Budget>::default();
        for id in self.threads(profile) {
            let budget = budgets.entry(profile.run_of(id)).or_default();
            budget.accounted_ns += profile[id].cpu_ns;
            budget.sampled_ns += profile[id].paused_ns;
        }
        for (_, stack) in self.pick(&profile.stacks, |rows| &rows.stacks) {
            budgets.entry(profile.run_of(stack.thread)).or_default().sampled_ns +=
                stack.nanoseconds;
        }
        budgets
    }

    /// Its samples of CPU time, each with its index and its seconds.
    pub fn cpu_stacks<'a>(
        &self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (usize, &'a Stack, f64)> {
        let budgets = self.budgets(profile);
        self.pick(&profile.stacks, |rows| &rows.stacks).map(move |(index, stack)| {
            let scale = budgets[&profile.run_of(stack.thread)].seconds_per_ns();
            (index, stack, stack.nanoseconds as f64 * scale)
        })
    }

    /// Its waits, each with its seconds, and with a number that no stack or arc has.
    pub fn waits<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = (usize, &'a Stack, f64)> {
        let first = profile.stacks.len() + profile.arcs.len();
        let waits = self.pick(&profile.waits, |rows| &rows.waits);
        waits.map(move |(index, wait)| (first + index, wait, wait.nanoseconds as f64 / 1e9))
    }

    /// The stacks that its metric is made of, each with a number of its own and its seconds.
    pub fn stacks<'a>(
        &self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (usize, &'a Stack, f64)> {
        let cpu = self.metric.has_cpu().then(|| self.cpu_stacks(profile));
        let waits = self.metric.has_waits().then(|| self.waits(profile));
        cpu.into_iter().flatten().chain(waits.into_iter().flatten())
    }
}
