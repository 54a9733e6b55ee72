//! Totals: what the reports show, computed from a profile's measurements.

mod caveats;
mod counted;
pub mod diff;
mod estimate;
pub mod lines;
mod losses;
mod names;
mod narrow;
mod outline;
mod period;
pub mod propagate;
mod select;
#[cfg(test)]
mod tests;
pub mod tree;

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub use caveats::Repeats;
use counted::Counted;
use estimate::Shares;
pub use outline::Outline;
pub use period::PeriodFilter;
use rustc_hash::{FxHashMap, FxHashSet};
pub use select::{Filter, Selection, Split};

use crate::profile::{Calls, FunctionId, Location, Profile, Run, RunId, Stack, ThreadId};

/// `cpu_seconds` is the sum of `overhead_seconds`, `unsampled_seconds`, `hidden_seconds` and all
/// `self_seconds`.
#[derive(Default)]
pub struct Totals {
    pub runs: Vec<RunId>,
    pub cpu_seconds: f64,
    pub overhead_seconds: f64,
    pub unsampled_seconds: f64,
    /// The own time of the functions that the selection does not show.
    pub hidden_seconds: f64,
    /// The part of `unsampled_seconds` in which `moncontrol` had profiling off.
    pub paused_seconds: f64,
    /// The part of the functions' time that was spent in the kernel.
    pub system_seconds: f64,
    /// The part of the functions' time whose outermost callers are not known.
    pub truncated_seconds: f64,
    pub samples: u64,
    pub calls: Option<u64>,
    /// The costliest first, here and in `arcs` and `threads`.
    pub functions: Vec<FunctionTotals>,
    pub arcs: Vec<ArcTotals>,
    pub threads: Vec<ThreadTotals>,
    pub process_count: usize,
    pub notes: Vec<String>,
    pub counted: Counted,
    /// Some runs have no stacks, so every time but a function's own is an estimate.
    pub is_estimated: bool,
    /// Some functions have no row, since the selection does not show them.
    pub is_filtered: bool,
    /// The seconds that a call is taken to have cost in such runs, by caller and callee.
    per_call: FxHashMap<(FunctionId, FunctionId), f64>,
}

pub struct FunctionTotals {
    pub id: FunctionId,
    pub calls: Option<u64>,
    pub self_seconds: f64,
    pub self_samples: u64,
    pub total_seconds: f64,
    pub total_samples: u64,
}

pub struct ArcTotals {
    pub caller: FunctionId,
    pub callee: FunctionId,
    pub calls: Option<u64>,
    pub seconds: f64,
}

/// One thread, over all the runs that it is in.
pub struct ThreadTotals {
    /// Its newest row.
    pub id: ThreadId,
    pub cpu_seconds: f64,
    pub calls: Option<u64>,
}

/// Half the width of the 95% confidence interval of a time that was measured by so many samples.
pub fn sampling_error(seconds: f64, samples: u64) -> f64 {
    if samples == 0 { 0.0 } else { 1.96 * seconds / (samples as f64).sqrt() }
}

/// A function's or an arc's running sums.
#[derive(Default)]
struct Tally {
    calls: u64,
    seconds: f64,
    samples: u64,
    /// The last stack that was added, so that recursion adds each only once.
    last_stack: Option<usize>,
}

impl Tally {
    fn charge(&mut self, stack: usize, seconds: f64, samples: u64) {
        if self.last_stack.replace(stack) != Some(stack) {
            self.seconds += seconds;
            self.samples += samples;
        }
    }
}

#[derive(Default)]
struct Graph {
    functions: FxHashMap<FunctionId, Tally>,
    own: FxHashMap<FunctionId, (f64, u64)>,
    arcs: FxHashMap<(FunctionId, FunctionId), Tally>,
}

impl Graph {
    /// `path` runs from the leaf outwards.
    fn charge(&mut self, index: usize, path: &[FunctionId], stack: &Stack, seconds: f64) {
        let own = self.own.entry(path[0]).or_default();
        *own = (own.0 + seconds, own.1 + stack.samples);
        for &function in path {
            self.functions.entry(function).or_default().charge(index, seconds, stack.samples);
        }
        for pair in path.windows(2) {
            self.arcs.entry((pair[1], pair[0])).or_default().charge(index, seconds, stack.samples);
        }
    }
}

/// The functions that a location is in, the innermost first.
fn functions_at(location: &Location, inlines: bool) -> impl Iterator<Item = FunctionId> {
    let inlined = location.lines.iter().map(|line| line.function);
    inlined.filter(move |&id| inlines && id != location.function).chain([location.function])
}

impl Totals {
    /// With `inlines`, inlined code is a function of its own.
    pub fn of(profile: &Profile, selection: &Selection, inlines: bool) -> Totals {
        let mut totals = Totals::default();
        let mut graph = Graph::default();
        totals.add_runs(profile, selection);
        totals.add_time(profile, selection, inlines, &mut graph);
        for arc in profile.arcs.iter().filter(|arc| selection.has(arc.thread)) {
            let (site, callee) = (&profile[arc.caller], profile[arc.callee].function);
            let caller = functions_at(site, inlines).next().unwrap_or(site.function);
            graph.functions.entry(caller).or_default();
            graph.functions.entry(callee).or_default().calls += arc.count;
            graph.arcs.entry((caller, callee)).or_default().calls += arc.count;
        }
        if let Some(shares) = Shares::of(profile, selection) {
            shares.charge(profile, inlines, &mut graph, &mut totals);
        }
        totals.add_threads(profile, selection);
        totals.add_rows(profile, graph);
        totals.is_filtered = selection.functions.is_some();
        let hidden = totals.functions.extract_if(.., |row| !selection.shows(row.id));
        totals.hidden_seconds = hidden.fold(0.0, |sum, row| sum + row.self_seconds);
        totals.arcs.retain(|arc| selection.shows(arc.caller) || selection.shows(arc.callee));
        totals
    }

    /// How many threads there are. A row for calls that are known only by process is not one.
    pub fn thread_count(&self, profile: &Profile) -> usize {
        self.threads.iter().filter(|row| profile[row.id].tid != 0).count()
    }

    /// The time that was sampled in functions.
    pub fn function_seconds(&self) -> f64 {
        (self.cpu_seconds - self.overhead_seconds - self.unsampled_seconds).max(0.0)
    }

    /// Whether some calls are known to have gone uncounted.
    pub fn misses_calls(&self, profile: &Profile) -> bool {
        let missed = |run: &Run| run.lost_calls > 0 || run.calls_missing;
        self.counted.is_uneven || self.runs.iter().any(|&id| missed(&profile[id]))
    }

    /// Whether calls were counted, and none was missed. glibc misses those from other modules.
    pub fn is_exact(&self, profile: &Profile) -> bool {
        self.calls.is_some() && !self.is_estimated && !self.misses_calls(profile)
    }

    /// The time that an arc is taken to have cost, where no stack says.
    fn estimate(&self, profile: &Profile, arc: &Calls) -> f64 {
        let ends = (profile[arc.caller].function, profile[arc.callee].function);
        let is_estimated = profile.is_estimated(arc.thread);
        self.per_call.get(&ends).filter(|_| is_estimated).map_or(0.0, |it| it * arc.count as f64)
    }

    fn add_runs(&mut self, profile: &Profile, selection: &Selection) {
        self.runs = match selection.chosen {
            None => (0..profile.runs.len()).map(RunId::at).collect(),
            Some(_) => selection.threads(profile).map(|id| profile.run_of(id)).collect(),
        };
        self.runs.sort();
        self.runs.dedup();
        self.is_estimated = self.runs.iter().any(|&id| profile[id].estimated);
        let mut seen = FxHashSet::default();
        let notes = self.runs.iter().flat_map(|&id| &profile[id].notes);
        self.notes = notes.filter(|&note| seen.insert(note)).cloned().collect();
    }

    fn add_time(
        &mut self,
        profile: &Profile,
        chosen: &Selection,
        inlines: bool,
        graph: &mut Graph,
    ) {
        let budgets = profile.budgets(chosen.chosen.as_deref());
        let seconds =
            |thread, ns: u64| ns as f64 * budgets[profile.run_of(thread).index()].seconds_per_ns();
        self.paused_seconds =
            chosen.threads(profile).fold(0.0, |sum, id| sum + seconds(id, profile[id].paused_ns));
        self.unsampled_seconds = self.paused_seconds;
        for budget in &budgets {
            self.cpu_seconds += budget.accounted_ns as f64 / 1e9;
            self.unsampled_seconds +=
                budget.accounted_ns.saturating_sub(budget.sampled_ns) as f64 / 1e9;
        }

        let mut path = Vec::new();
        for (index, stack, seconds) in chosen.stacks(profile) {
            self.samples += stack.samples;
            if stack.kind.overhead {
                self.overhead_seconds += seconds;
                continue;
            }
            self.system_seconds += if stack.kind.system { seconds } else { 0.0 };
            self.truncated_seconds += if stack.kind.truncated { seconds } else { 0.0 };
            path.clear();
            path.extend(profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines)));
            graph.charge(index, &path, stack, seconds);
        }
    }

    fn add_threads(&mut self, profile: &Profile, selection: &Selection) {
        let mut calls = vec![0; profile.threads.len()];
        let mut has_pooled_calls = vec![false; profile.processes.len()];
        for arc in &profile.arcs {
            calls[arc.thread.index()] += arc.count;
            has_pooled_calls[profile[arc.thread].process.index()] |= profile[arc.thread].tid == 0;
        }
        let process = |row: ThreadId| profile[row].process;
        let may_be_pooled =
            |row: ThreadId| calls[row.index()] == 0 && has_pooled_calls[process(row).index()];
        let rows = Vec::from_iter(selection.threads(profile));
        for group in profile.group_by_thread(rows.iter().copied()) {
            let own = group.iter().map(|row| calls[row.index()]).sum();
            let is_known = group.iter().any(|&row| !profile[process(row)].counted.is_empty())
                && (own > 0 || !group.iter().copied().any(may_be_pooled));
            let cpu_ns: u64 = group.iter().map(|&row| profile[row].cpu_ns).sum();
            let (id, cpu_seconds) = (group[group.len() - 1], cpu_ns as f64 / 1e9);
            self.threads.push(ThreadTotals { id, cpu_seconds, calls: is_known.then_some(own) });
        }
        self.threads.sort_by_key(|row| Reverse((row.cpu_seconds.to_bits(), row.calls)));
        self.process_count = profile.group_by_process(rows.iter().copied()).len();
        let processes = BTreeSet::from_iter(rows.iter().copied().map(process));
        let processes: Vec<_> = processes.into_iter().map(|id| &profile[id]).collect();
        self.counted = Counted::in_processes(profile, &processes);
        if selection.by_thread && rows.into_iter().any(may_be_pooled) {
            self.counted = Counted::default();
            self.notes.push(
                "Calls are known only by process here, so none are shown. The inline engine \
                 counts by thread, for the first 4096 threads of a process."
                    .into(),
            );
        }
        self.add_caveats(profile, &processes);
    }

    fn add_rows(&mut self, profile: &Profile, graph: Graph) {
        let known = |id: FunctionId, calls: u64| self.counted.has(&profile[id]).then_some(calls);
        self.functions.extend(graph.functions.iter().map(|(&id, tally)| {
            let (self_seconds, self_samples) = graph.own.get(&id).copied().unwrap_or_default();
            let (total_seconds, total_samples) = (tally.seconds, tally.samples);
            // It ran, so a gmon file that has no call of it has missed some.
            let calls = known(id, tally.calls).filter(|&calls| calls > 0 || !self.is_estimated);
            FunctionTotals { id, calls, self_seconds, self_samples, total_seconds, total_samples }
        }));
        self.arcs.extend(graph.arcs.iter().map(|(&(caller, callee), tally)| ArcTotals {
            caller,
            callee,
            calls: known(callee, tally.calls),
            seconds: tally.seconds,
        }));
        self.calls = (!self.counted.modules.is_empty())
            .then(|| self.functions.iter().filter_map(|row| row.calls).sum());

        // The bits of a float that is not negative sort as it does.
        self.functions.sort_by_cached_key(|row| {
            let cost = (row.self_seconds.to_bits(), row.calls, row.total_seconds.to_bits());
            (Reverse(cost), profile[row.id].name.as_str(), row.id)
        });
        self.arcs.sort_unstable_by_key(|row| {
            (Reverse((row.seconds.to_bits(), row.calls)), row.caller, row.callee)
        });
    }
}
