//! What stands in for stacks, in the runs that come from gmon files.

use super::propagate::{Call, CallGraph, Estimate};
use super::{Graph, Selection, Totals, functions_at};
use crate::profile::{Calls, FunctionId, LocationId, Profile};

/// A made-up stack is followed no further than this, or below this share of the time.
const DEEPEST: usize = 200;
const LEAST_SHARE: f64 = 0.00002;

pub struct Shares<'a> {
    /// In the order of the graph's calls.
    arcs: Vec<&'a Calls>,
    graph: CallGraph,
    times: Estimate,
}

impl<'a> Shares<'a> {
    /// `None` if every run has stacks.
    pub fn of(profile: &'a Profile, selection: &Selection) -> Option<Self> {
        let takes = |thread| profile.is_estimated(thread);
        selection.threads(profile).find(|&thread| takes(thread))?;
        let function = |location: LocationId| profile[location].function.index();
        let mut own = vec![0.0; profile.functions.len()];
        for (_, stack, seconds) in selection.stacks(profile) {
            if takes(stack.thread) && !stack.kind.overhead {
                own[function(profile[stack.leaf].location)] += seconds;
            }
        }
        let arcs: Vec<_> = selection.arcs(profile).filter(|arc| takes(arc.thread)).collect();
        let call = |arc: &&Calls| Call {
            caller: function(arc.caller),
            callee: function(arc.callee),
            count: arc.count,
        };
        let graph = CallGraph::new(own.len(), arcs.iter().map(call).collect());
        Some(Shares { times: graph.estimate(&own, |_| true), arcs, graph })
    }

    /// Gives callers their shares. Each function's own time is in `sums` already.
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
            let (site, seconds) = (&profile[arc.caller], time.total());
            let mut callee = profile[arc.callee].function;
            entering[callee.index()] += seconds;
            if seconds > 0.0 {
                totals.per_call.insert((site.function, callee), seconds / arc.count as f64);
            }
            let samples =
                (seconds * f64::from(profile[profile.run_of(arc.thread)].frequency)).ceil();
            for caller in functions_at(site, inlines) {
                sums.functions.entry(caller).or_default().charge(index, seconds, samples as u64);
                sums.arcs.entry((caller, callee)).or_default().charge(index, seconds, 0);
                callee = caller;
            }
        }
        // The calls that enter a cycle pay for all of it, and so does the member that they call.
        for (id, tally) in &mut sums.functions {
            let cycles = entering[id.index()] - self.times.functions[id.index()].total();
            tally.seconds += if cycles > 1e-9 { cycles } else { 0.0 };
        }
    }

    /// Visits stacks that agree with the shares, each from its leaf outwards and with its seconds.
    /// The rest of a cycle stands directly under the member that was called.
    pub fn stacks(&self, mut visit: impl FnMut(&[FunctionId], f64)) {
        let Shares { graph, times, .. } = self;
        let least = LEAST_SHARE * times.functions.iter().map(|time| time.own).sum::<f64>();
        // Each with the part of its time that is here, and whether its cycle comes with it.
        let roots = graph.groups.iter().filter(|group| group.entries == 0);
        let roots = roots.flat_map(|group| &group.members).map(|&member| (0, member, 1.0, false));
        let (mut waiting, mut path) = (Vec::from_iter(roots), Vec::new());
        while let Some((depth, function, part, is_entry)) = waiting.pop() {
            path.drain(..path.len() - depth);
            path.insert(0, FunctionId::at(function));
            let members = graph.groups[graph.group_of[function]].members.iter();
            let cycle = members.filter(|&&member| is_entry && member != function);
            let cycle = cycle.map(|&member| (member, part, false, times.functions[member].total()));
            let calls = graph.made[function].iter().map(|&index| {
                let call = &graph.calls[index];
                (call.callee, part * graph.portion(call), true, times.calls[index].total())
            });
            let mut seconds = part * times.functions[function].own;
            for (callee, its_part, is_entry, whole) in cycle.chain(calls) {
                if part * whole > least && depth < DEEPEST {
                    waiting.push((depth + 1, callee, its_part, is_entry));
                } else {
                    seconds += part * whole;
                }
            }
            visit(&path, seconds);
        }
    }
}
