//! Totals: what the reports show, computed from a profile's measurements.

pub mod assembly;
mod caveats;
mod counted;
pub mod diff;
mod estimate;
mod graph;
mod hide;
pub mod latency;
pub mod lines;
mod losses;
pub mod measures;
mod metric;
mod names;
mod narrow;
mod outline;
mod period;
pub mod propagate;
pub mod regions;
mod rows;
mod select;
pub mod slices;
mod spread;
mod steer;
pub mod stretch;
mod tail_calls;
#[cfg(test)]
mod tests;
mod threads;
pub mod timeline;
pub mod tree;
mod window;

use std::cmp::Reverse;

pub use caveats::{DISTORTED, Repeats};
use counted::Counted;
use estimate::Shares;
pub use estimate::cold_parts;
use graph::{Graph, OwnCost, Tally};
pub use hide::{HIDDEN, hide};
pub use measures::MeasureTotals;
pub use metric::{Metric, Waited};
pub use names::lasting as lasting_name;
pub use outline::Outline;
pub use period::PeriodFilter;
use rustc_hash::{FxHashMap, FxHashSet};
pub use select::{Filter, Selection, Split, is_named};
pub use steer::{Steering, drop_calls_outside, matching};
pub use tail_calls::TailCalls;
pub use threads::ThreadTotals;
pub use window::{Window, WindowFilter, time_of_day};

use crate::profile::{Calls, FunctionId, Location, MeasureId, Profile, Run, RunId, Stack};

/// A cost is an amount of the `metric`, which for a time is in seconds. With CPU time, `cpu_seconds` is the sum
/// of `overhead_seconds`, `unsampled_seconds`, `hidden_cost` and all `self_cost`.
#[derive(Default)]
pub struct Totals {
    pub runs: Vec<RunId>,
    pub metric: Metric,
    pub cpu_seconds: f64,
    /// `None` if no run measured waits.
    pub waited: Option<Waited>,
    pub overhead_seconds: f64,
    pub unsampled_seconds: f64,
    /// The own cost of the functions that the selection does not show.
    pub hidden_cost: f64,
    /// The part of `unsampled_seconds` in which `moncontrol` had profiling off.
    pub paused_seconds: f64,
    /// The part of the functions' time that was spent in the kernel.
    pub system_seconds: f64,
    /// The part of the functions' time whose outermost callers are not known.
    pub truncated_seconds: f64,
    pub samples: u64,
    pub calls: Option<u64>,
    /// One for each of the profile's measures.
    pub measures: Vec<MeasureTotals>,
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
    /// The times are those of a focus, and the calls are those of the whole run.
    pub is_focused: bool,
    /// What a call is taken to have cost where no stack says, by caller and callee.
    per_call: FxHashMap<(FunctionId, FunctionId), f64>,
}

pub struct FunctionTotals {
    pub id: FunctionId,
    pub calls: Option<u64>,
    pub self_cost: f64,
    pub self_samples: u64,
    pub total_cost: f64,
    pub total_samples: u64,
    /// The parts of `self_cost` and `total_cost` that were in the kernel.
    pub self_system_seconds: f64,
    pub total_system_seconds: f64,
    /// Whatever the metric: the waits in its own code, and with it anywhere on the stack.
    pub self_waited: Waited,
    pub total_waited: Waited,
    /// The 95% sampling error of the CPU time in `self_cost`.
    pub self_error_seconds: f64,
    /// The mean cost of a call. `None` where its cost and its calls do not belong together.
    pub cost_per_call: Option<f64>,
}

pub struct ArcTotals {
    pub caller: FunctionId,
    pub callee: FunctionId,
    pub calls: Option<u64>,
    pub cost: f64,
}

/// Half the width of the 95% confidence interval of a time that was measured by so many samples.
pub fn sampling_error(seconds: f64, samples: u64) -> f64 {
    if samples == 0 { 0.0 } else { 1.96 * seconds / (samples as f64).sqrt() }
}

/// The functions that a location is in, the innermost first.
pub fn functions_at(location: &Location, inlines: bool) -> impl Iterator<Item = FunctionId> {
    let inlined = location.lines.iter().map(|line| line.function);
    inlined.filter(move |&id| inlines && id != location.function).chain([location.function])
}

/// Fills `path` with the functions of a stack, from its leaf outwards.
fn trace(profile: &Profile, stack: &Stack, inlines: bool, path: &mut Vec<FunctionId>) {
    path.clear();
    path.extend(profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines)));
}

/// With fewer, the calls that cross a window's edges would distort the time per call too much.
const LEAST_CALLS_IN_WINDOW: u64 = 20;

impl Totals {
    /// With `inlines`, inlined code is a function of its own.
    pub fn of(profile: &Profile, selection: &Selection, inlines: bool) -> Totals {
        let mut totals = Totals { metric: selection.metric, ..Totals::default() };
        let mut graph = Graph::default();
        totals.add_runs(profile, selection);
        totals.add_time(profile, selection, inlines, &mut graph);
        totals.add_waits(profile, selection, inlines, &mut graph);
        for id in (0..profile.measures.len()).map(MeasureId::at) {
            totals.measures.push(MeasureTotals::new(profile, selection, id, inlines));
        }
        graph.charge_amounts(profile, selection, &totals, inlines);
        for arc in selection.arcs(profile) {
            let (site, callee) = (&profile[arc.caller], profile[arc.callee].function);
            let caller = functions_at(site, inlines).next().unwrap_or(site.function);
            graph.functions.entry(caller).or_default();
            graph.functions.entry(callee).or_default().calls += arc.count;
            graph.arcs.entry((caller, callee)).or_default().calls += arc.count;
        }
        for timing in selection.timings(profile) {
            graph.functions.entry(profile[timing.callee].function).or_default();
        }
        if let Some(shares) = Shares::of(profile, selection) {
            shares.charge(profile, inlines, &mut graph, &mut totals);
        }
        graph.charge_hidden_callers(profile, selection, inlines);
        totals.add_threads(profile, selection);
        if totals.process_count > 1 && !totals.is_estimated {
            graph.add_inherited(profile, selection);
        }
        totals.add_rows(profile, selection, graph);
        totals.is_focused = selection.focus.is_some();
        totals.is_filtered = selection.functions.is_some();
        let hidden = totals.functions.extract_if(.., |row| !selection.shows(row.id));
        totals.hidden_cost = hidden.fold(0.0, |sum, row| sum + row.self_cost);
        totals.arcs.retain(|arc| selection.shows(arc.caller) || selection.shows(arc.callee));
        totals
    }

    /// Whether anything gives functions a cost. If not, their costs are unknown, and not 0.
    pub fn has_costs(&self) -> bool {
        self.metric.has_cpu() && self.samples > 0
            || self.metric.has_waits() && self.waited.is_some()
            || self.of_metric().is_some_and(|measure| measure.total.is_some())
    }

    /// Whether all costs but a function's own are estimated from calls, for want of stacks.
    pub fn has_estimates(&self) -> bool {
        self.is_estimated || self.metric.measure().is_some()
    }

    /// All of the metric, if the program's CPU time is this.
    fn cost(&self, cpu_seconds: f64) -> f64 {
        match self.of_metric() {
            Some(measure) => measure.total.unwrap_or(0) as f64,
            None => self.metric.sum(cpu_seconds.max(0.0), self.waited.unwrap_or_default().seconds),
        }
    }

    /// The cost that was found in functions.
    pub fn function_cost(&self) -> f64 {
        self.cost(self.cpu_seconds - self.overhead_seconds - self.unsampled_seconds)
    }

    /// For the functions whose calls were counted.
    pub fn calls_by_function(&self) -> FxHashMap<FunctionId, u64> {
        self.functions.iter().filter_map(|row| Some((row.id, row.calls?))).collect()
    }

    /// The program's own cost, which shares are of: all of the metric, less that spent counting.
    pub fn program_cost(&self) -> f64 {
        self.cost(self.cpu_seconds - self.overhead_seconds)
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

    /// What an arc is taken to have cost, where no stack says.
    pub fn estimate(&self, profile: &Profile, arc: &Calls) -> f64 {
        let ends = (profile[arc.caller].function, profile[arc.callee].function);
        let is_estimated = profile.is_estimated(arc.thread) || self.metric.measure().is_some();
        self.per_call
            .get(&ends)
            .filter(|_| is_estimated)
            .map_or(0.0, |cost| cost * arc.count as f64)
    }

    fn add_runs(&mut self, profile: &Profile, selection: &Selection) {
        self.runs = selection.runs(profile);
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
        let budgets = chosen.budgets(profile);
        let seconds =
            |thread, ns: u64| ns as f64 * budgets[&profile.run_of(thread)].seconds_per_ns();
        self.paused_seconds =
            chosen.threads(profile).fold(0.0, |sum, id| sum + seconds(id, profile[id].paused_ns));
        self.unsampled_seconds = self.paused_seconds;
        for budget in self.runs.iter().map(|id| budgets[id]) {
            self.cpu_seconds += budget.accounted_ns as f64 / 1e9;
            self.unsampled_seconds +=
                budget.accounted_ns.saturating_sub(budget.sampled_ns) as f64 / 1e9;
        }

        let mut path = Vec::new();
        for (index, stack, seconds) in chosen.cpu_stacks(profile) {
            self.samples += stack.samples;
            if stack.kind.overhead {
                self.overhead_seconds += seconds;
                continue;
            }
            self.system_seconds += if stack.kind.system { seconds } else { 0.0 };
            if self.metric.has_cpu() {
                self.truncated_seconds += if stack.kind.truncated { seconds } else { 0.0 };
                trace(profile, stack, inlines, &mut path);
                graph.charge(index, &path, seconds, stack.samples);
                if stack.kind.system {
                    graph.charge_system(index, &path, seconds);
                }
            }
        }
    }

    fn add_waits(
        &mut self,
        profile: &Profile,
        chosen: &Selection,
        inlines: bool,
        graph: &mut Graph,
    ) {
        let (mut all, mut path) = (Waited::default(), Vec::new());
        for (index, wait, seconds) in chosen.waits(profile) {
            all.add(Waited::of(wait, seconds));
            trace(profile, wait, inlines, &mut path);
            graph.charge_wait(index, &path, Waited::of(wait, seconds));
            if self.metric.has_waits() {
                self.truncated_seconds += if wait.kind.truncated { seconds } else { 0.0 };
                graph.charge(index, &path, seconds, 0);
            }
        }
        self.waited = self.runs.iter().any(|&id| profile[id].has_waits).then_some(all);
    }

    fn add_rows(&mut self, profile: &Profile, selection: &Selection, graph: Graph) {
        let known = |id: FunctionId, calls: u64| self.counted.has(&profile[id]).then_some(calls);
        self.functions.extend(graph.functions.iter().map(|(&id, tally)| {
            let OwnCost { cost: self_cost, samples: self_samples } =
                graph.own.get(&id).copied().unwrap_or_default();
            let (total_cost, total_samples) = (tally.cost, tally.samples);
            // It ran, so a gmon file that has no call of it has missed some.
            let calls = known(id, tally.calls).filter(|&calls| calls > 0 || !self.is_estimated);
            let waits = graph.waits.get(&id).map(|tally| (tally.own, tally.total));
            let (self_waited, total_waited) = waits.unwrap_or_default();
            let sampled = self_cost - self.metric.sum(0.0, self_waited.seconds);
            let called = total_cost - graph.inherited.get(&id).map_or(0.0, |tally| tally.cost);
            let is_whole = selection.focus.as_ref().is_none_or(|focus| focus[id.index()]);
            let least = if selection.window.is_some() { LEAST_CALLS_IN_WINDOW } else { 1 };
            let divisor = calls.filter(|&calls| calls >= least && called > 1e-12 && is_whole);
            FunctionTotals {
                id,
                calls,
                cost_per_call: divisor.map(|calls| called / calls as f64),
                self_cost,
                self_samples,
                total_cost,
                total_samples,
                self_system_seconds: graph.system.get(&id).map_or(0.0, |tally| tally.own_seconds),
                total_system_seconds: graph.system.get(&id).map_or(0.0, |tally| tally.total.cost),
                self_waited,
                total_waited,
                self_error_seconds: sampling_error(sampled.max(0.0), self_samples),
            }
        }));
        // Calls that come from hidden code are in no other arc, though their time may be.
        let from_hidden =
            graph.arcs.keys().filter(|(caller, _)| profile[*caller].name == hide::HIDDEN);
        let untraced = FxHashSet::from_iter(from_hidden.map(|&(_, callee)| callee));
        self.arcs.extend(
            graph.arcs.iter().map(|(&(caller, callee), tally)| ArcTotals {
                caller,
                callee,
                calls: known(callee, tally.calls)
                    .filter(|&calls| calls > 0 || !untraced.contains(&callee)),
                cost: tally.cost,
            }),
        );
        self.calls = (!self.counted.modules.is_empty())
            .then(|| self.functions.iter().filter_map(|row| row.calls).sum());

        // The bits of a float that is not negative sort as it does.
        let main = self.measures.iter().find(|measure| measure.total.is_some());
        self.functions.sort_by_cached_key(|row| {
            let amount = main.and_then(|measure| measure.of(profile, row.id));
            let cost = (row.self_cost.to_bits(), amount, row.calls, row.total_cost.to_bits());
            (Reverse(cost), profile[row.id].name.as_str(), row.id)
        });
        self.arcs.sort_unstable_by_key(|row| {
            (Reverse((row.cost.to_bits(), row.calls)), row.caller, row.callee)
        });
    }
}
