//! What stands in for stacks, for measures and in the runs that come from gmon files.

use rustc_hash::FxHashMap;

use super::propagate::{Call, CallGraph, Estimate};
use super::tree::Step;
use super::{Graph, Selection, Totals, functions_at};
use crate::profile::{Calls, FunctionId, LocationId, Profile};

/// A made-up stack is followed no further than this, or below this share of the time.
const DEEPEST: usize = 200;
const LEAST_SHARE: f64 = 0.00002;

/// A call from each function into the code that a compiler has split off it, such as `parse.cold`. The function
/// jumps there, so no arc says whose cost that is.
pub fn cold_parts(profile: &Profile) -> Vec<Call> {
    let mut by_symbol = FxHashMap::<_, Vec<usize>>::default();
    for (index, function) in profile.functions.iter().enumerate().filter(|(_, row)| !row.inlined) {
        by_symbol.entry((function.module, &*function.symbol)).or_default().push(index);
    }
    let mut calls = Vec::new();
    for (callee, part) in profile.functions.iter().enumerate() {
        if let Some((whole, _)) = part.symbol.split_once(".cold")
            && let Some(&[caller]) = by_symbol.get(&(part.module, whole)).map(Vec::as_slice)
        {
            calls.push(Call { caller, callee, count: 1 });
        }
    }
    calls
}

pub struct Shares<'a> {
    /// In the order of the graph's first calls. The rest lead to [`cold_parts`].
    arcs: Vec<&'a Calls>,
    graph: CallGraph,
    times: Estimate,
}

impl<'a> Shares<'a> {
    /// `None` if the metric has stacks in every run.
    pub fn of(profile: &'a Profile, selection: &Selection) -> Option<Self> {
        let measure = selection.metric.measure();
        let takes = |thread| measure.is_some() || profile.is_estimated(thread);
        selection.threads(profile).find(|&thread| takes(thread))?;
        let function = |location: LocationId| profile[location].function.index();
        let mut own = vec![0.0; profile.functions.len()];
        for (_, stack, cost) in selection.stacks(profile) {
            if takes(stack.thread) && !stack.kind.overhead {
                own[function(profile[stack.leaf].location)] += cost;
            }
        }
        let amounts = measure.map(|id| selection.amounts_by_location(profile, id));
        for (location, amount) in amounts.unwrap_or_default() {
            own[function(location)] += amount as f64;
        }
        let arcs: Vec<_> = selection.arcs(profile).filter(|arc| takes(arc.thread)).collect();
        let call = |arc: &&Calls| Call {
            caller: function(arc.caller),
            callee: function(arc.callee),
            count: arc.count,
        };
        let mut calls = Vec::from_iter(arcs.iter().map(call));
        if measure.is_some() {
            calls.extend(cold_parts(profile).into_iter().filter(|call| own[call.caller] > 0.0));
        }
        let graph = CallGraph::new(own.len(), calls);
        Some(Shares { times: graph.estimate(&own, |_| true), arcs, graph })
    }

    /// Gives callers their shares. Each function's own cost is in `sums` already.
    pub(super) fn charge(
        &self,
        profile: &Profile,
        inlines: bool,
        sums: &mut Graph,
        totals: &mut Totals,
    ) {
        let mut entering = vec![0.0; profile.functions.len()];
        for (index, (arc, time)) in
            (profile.stacks.len()..).zip(self.arcs.iter().zip(&self.times.calls))
        {
            let (site, cost) = (&profile[arc.caller], time.total());
            let mut callee = profile[arc.callee].function;
            entering[callee.index()] += cost;
            if cost > 0.0 {
                totals.per_call.insert((site.function, callee), cost / arc.count as f64);
            }
            let frequency = f64::from(profile[profile.run_of(arc.thread)].frequency);
            let samples = if totals.metric.has_cpu() { (cost * frequency).ceil() } else { 0.0 };
            for caller in functions_at(site, inlines) {
                sums.functions.entry(caller).or_default().charge(index, cost, samples as u64);
                sums.arcs.entry((caller, callee)).or_default().charge(index, cost, 0);
                callee = caller;
            }
        }
        for (call, share) in self.graph.calls.iter().zip(&self.times.calls).skip(self.arcs.len()) {
            let [caller, part] = [call.caller, call.callee].map(FunctionId::at);
            let cost = share.total();
            if cost > 0.0 {
                entering[part.index()] += cost;
                sums.functions.entry(caller).or_default().cost += cost;
                sums.arcs.entry((caller, part)).or_default().cost += cost;
            }
        }
        // The calls that enter a cycle pay for all of it, and so does the member that they call.
        for (id, tally) in &mut sums.functions {
            let cycles = entering[id.index()] - self.times.functions[id.index()].total();
            tally.cost += if cycles > 1e-9 { cycles } else { 0.0 };
        }
    }

    /// By group, whether it is a cycle that more than one function enters.
    fn shared_cycles(&self) -> Vec<bool> {
        let graph = &self.graph;
        let (mut callers, mut is_shared) = (FxHashMap::default(), vec![false; graph.groups.len()]);
        for call in graph.calls.iter().filter(|call| graph.portion(call) > 0.0) {
            let group = graph.group_of[call.callee];
            let is_second = *callers.entry(group).or_insert(call.caller) != call.caller;
            is_shared[group] |= is_second && graph.groups[group].members.len() > 1;
        }
        is_shared
    }

    /// Visits stacks that agree with the shares and make only calls that happened, each from its
    /// leaf outwards and with its cost. A cycle is one step, which its members follow. Counts
    /// can't say for which of several callers a cycle worked, so such a one starts its own stacks.
    pub fn stacks(&self, mut visit: impl FnMut(&[Step], f64)) {
        let (graph, is_shared) = (&self.graph, self.shared_cycles());
        let own = Vec::from_iter(self.times.functions.iter().map(|time| time.own));
        let times = graph.estimate(&own, |call| !is_shared[graph.group_of[call.callee]]);
        let least = LEAST_SHARE * own.iter().sum::<f64>();
        let step = |group: usize| match &graph.groups[group].members[..] {
            &[only] => Step::Function(FunctionId::at(only)),
            members => Step::Cycle {
                costliest: FunctionId::at(members.iter().copied().fold(
                    members[0],
                    |best, member| if own[member] > own[best] { member } else { best },
                )),
                members: members.len(),
            },
        };
        let steps = Vec::from_iter((0..graph.groups.len()).map(step));
        let roots = (0..steps.len()).filter(|&at| graph.groups[at].entries == 0 || is_shared[at]);
        // Each with the part of its time that is here.
        let mut waiting = Vec::from_iter(roots.map(|group| (0, steps[group], 1.0)));
        let mut path = Vec::new();
        while let Some((depth, step, part)) = waiting.pop() {
            path.drain(..path.len() - depth);
            path.insert(0, step);
            // Each step that follows, with its part and with all the time that it has from this one.
            let (mut cost, next): (_, Vec<_>) = match step {
                Step::Cycle { costliest, .. } => {
                    let members = graph.groups[graph.group_of[costliest.index()]].members.iter();
                    let member = |&at| {
                        (Step::Function(FunctionId::at(at)), part, times.functions[at].total())
                    };
                    (0.0, members.map(member).collect())
                }
                Step::Function(id) => {
                    let call = |&index: &usize| {
                        let call = &graph.calls[index];
                        let step = steps[graph.group_of[call.callee]];
                        (step, part * graph.portion(call), times.calls[index].total())
                    };
                    (part * own[id.index()], graph.made[id.index()].iter().map(call).collect())
                }
                Step::Truncated => continue,
            };
            for (step, its_part, whole) in next {
                if part * whole > least && depth < DEEPEST {
                    waiting.push((depth + 1, step, its_part));
                } else {
                    cost += part * whole;
                }
            }
            visit(&path, cost);
        }
    }
}
