//! Callers' times where there are no stacks: each call of a function is taken to cost the same.
//!
//! Functions are indices. Those that call each other, however indirectly, form a group, whose time
//! is shared among the calls that enter it. Calls inside a group carry no time.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// A pair of functions may have several. Their counts must add up within 64 bits.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub caller: usize,
    pub callee: usize,
    pub count: u64,
}

/// Time in a function or a group itself, and in what it calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Time {
    pub own: f64,
    pub children: f64,
}

impl Time {
    pub fn total(self) -> f64 {
        self.own + self.children
    }

    pub fn scaled(self, factor: f64) -> Time {
        Time { own: self.own * factor, children: self.children * factor }
    }
}

/// A cycle, or one function that is in none.
pub struct Group {
    pub members: Vec<usize>,
    /// The calls that come from outside it.
    pub entries: u64,
}

pub struct CallGraph {
    pub calls: Vec<Call>,
    /// A group comes after all those that it calls.
    pub groups: Vec<Group>,
    /// By function.
    pub group_of: Vec<usize>,
    /// By function, the indices of the calls that it makes.
    pub made: Vec<Vec<usize>>,
}

/// Each list is in the order of the graph's own.
pub struct Estimate {
    /// The `children` of a cycle's member are those outside the cycle.
    pub functions: Vec<Time>,
    pub groups: Vec<Time>,
    pub calls: Vec<Time>,
}

impl CallGraph {
    pub fn new(functions: usize, calls: Vec<Call>) -> CallGraph {
        let mut graph = DiGraph::<(), ()>::with_capacity(functions, calls.len());
        let nodes: Vec<_> = (0..functions).map(|_| graph.add_node(())).collect();
        let mut made = vec![Vec::new(); functions];
        for (index, call) in calls.iter().enumerate() {
            graph.add_edge(nodes[call.caller], nodes[call.callee], ());
            made[call.caller].push(index);
        }
        let group = |members: Vec<NodeIndex>| Group {
            members: members.into_iter().map(NodeIndex::index).collect(),
            entries: 0,
        };
        let mut groups: Vec<_> = kosaraju_scc(&graph).into_iter().map(group).collect();
        let mut group_of = vec![0; functions];
        for (index, group) in groups.iter().enumerate() {
            group.members.iter().for_each(|&member| group_of[member] = index);
        }
        for call in calls.iter().filter(|call| group_of[call.caller] != group_of[call.callee]) {
            groups[group_of[call.callee]].entries += call.count;
        }
        CallGraph { calls, groups, group_of, made }
    }

    /// The call's part of all those that enter its callee's group.
    pub fn portion(&self, call: &Call) -> f64 {
        let group = self.group_of[call.callee];
        let enters = call.count > 0 && self.group_of[call.caller] != group;
        if enters { call.count as f64 / self.groups[group].entries as f64 } else { 0.0 }
    }

    /// `own` is each function's self time, in any unit. Only calls that `carries` accepts pass on
    /// their share.
    pub fn estimate(&self, own: &[f64], carries: impl Fn(&Call) -> bool) -> Estimate {
        let mut functions: Vec<_> = own.iter().map(|&own| Time { own, children: 0.0 }).collect();
        let mut groups = vec![Time::default(); self.groups.len()];
        let mut calls = vec![Time::default(); self.calls.len()];
        for (group, Group { members, .. }) in self.groups.iter().enumerate() {
            for &member in members {
                for &index in self.made[member].iter().filter(|&&call| carries(&self.calls[call])) {
                    let call = &self.calls[index];
                    calls[index] = groups[self.group_of[call.callee]].scaled(self.portion(call));
                    functions[member].children += calls[index].total();
                }
                groups[group].own += functions[member].own;
                groups[group].children += functions[member].children;
            }
        }
        Estimate { functions, groups, calls }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::profile::generate::seeded;

    fn graph(functions: usize, calls: impl IntoIterator<Item = (usize, usize, u64)>) -> CallGraph {
        let call = |(caller, callee, count)| Call { caller, callee, count };
        CallGraph::new(functions, calls.into_iter().map(call).collect())
    }

    #[test]
    fn a_cycle_is_shared_as_a_whole_among_those_who_enter_it() {
        let graph = graph(5, [(0, 2, 1), (1, 3, 3), (2, 3, 50), (3, 2, 50), (3, 4, 7)]);
        let estimate = graph.estimate(&[0.0, 0.0, 1.0, 3.0, 4.0], |_| true);
        let totals: Vec<_> = estimate.functions.iter().map(|time| time.total()).collect();
        assert_eq!(totals, [2.0, 6.0, 1.0, 7.0, 4.0]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let length = 200_000;
        let graph = graph(length, (1..length).map(|callee| (callee - 1, callee, 1)));
        let estimate = graph.estimate(&vec![1.0; length], |_| true);
        assert_eq!(estimate.functions[0].total(), length as f64);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn all_time_reaches_the_groups_that_nothing_calls_and_no_more(
            own in vec(0.0..10.0, 12), calls in vec((0..12_usize, 0..12_usize, 0..9_u64), 0..30),
        ) {
            let graph = graph(12, calls);
            let estimate = graph.estimate(&own, |_| true);
            let roots = graph.groups.iter().zip(&estimate.groups).filter(|(group, _)| group.entries == 0);
            let reached: f64 = roots.map(|(_, time)| time.total()).sum();
            prop_assert!((reached - own.iter().sum::<f64>()).abs() < 1e-9);
        }
    }
}
