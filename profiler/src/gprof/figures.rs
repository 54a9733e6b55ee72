//! What gprof's call graph shows: entries for rows and cycles, and the arcs between them.
//!
//! Arcs are summed from the file's last to its first, which nearly always gives gprof's last bit.
//! That bit decides the order of entries whose times are otherwise the same.

use std::cmp::Ordering;

use super::{Settings, Table, Tally};
use crate::analysis::propagate::{Call, CallGraph, Time};

/// A row, or a cycle as a whole. Times are in ticks.
#[derive(Clone, Default)]
pub struct GraphEntry {
    /// For the flat profile.
    pub time: Time,
    /// For the call graph: the part of `time` that is spent on behalf of the chosen callers.
    pub counted: Time,
    /// From elsewhere. For a cycle, from outside it.
    pub calls: u64,
    /// From itself. For a cycle, from one member to another.
    pub inner_calls: u64,
    /// The entry of the cycle that it is in.
    pub cycle: Option<usize>,
    pub is_printed: bool,
    /// Its place in the call graph, from 1.
    pub index: usize,
    /// Its arcs, in the order of the file.
    pub callers: Vec<usize>,
    pub callees: Vec<usize>,
    pub members: Vec<usize>,
}

pub struct Figures {
    pub tally: Tally,
    /// One for each row, and then one for each cycle.
    pub entries: Vec<GraphEntry>,
    pub arcs: Vec<(Call, Time)>,
    /// The entries as the call graph lists them.
    pub order: Vec<usize>,
    /// All the time that the call graph counts.
    pub counted: f64,
}

/// What a row or a group takes over from its callers.
#[derive(Clone, Copy, Default)]
struct Regard {
    is_printed: bool,
    /// The part of its time that counts.
    weight: f64,
}

/// When each row is first reached, in a walk of the callees from each row in turn.
fn visits(graph: &CallGraph) -> Vec<usize> {
    let (mut visits, mut clock) = (vec![0; graph.made.len()], 0);
    let mut pending: Vec<_> = (0..visits.len()).rev().collect();
    while let Some(row) = pending.pop() {
        if visits[row] == 0 {
            clock += 1;
            visits[row] = clock;
            pending.extend(graph.made[row].iter().rev().map(|&call| graph.calls[call].callee));
        }
    }
    visits
}

/// The regard for each row, and for each group.
fn regards(graph: &CallGraph, table: &Table, settings: &Settings) -> (Vec<Regard>, Vec<Regard>) {
    let [printed, timed] =
        [&settings.graph, &settings.time].map(|choices| choices.apply(table).without_mcount(table));
    let mut entering = vec![Vec::new(); table.rows.len()];
    for call in
        graph.calls.iter().filter(|call| graph.group_of[call.caller] != graph.group_of[call.callee])
    {
        entering[call.callee].push(call);
    }
    let mut rows = vec![Regard::default(); table.rows.len()];
    let mut groups = vec![Regard::default(); graph.groups.len()];
    for (index, group) in graph.groups.iter().enumerate().rev() {
        let inherited = &mut groups[index];
        for call in group.members.iter().flat_map(|&row| &entering[row]) {
            inherited.is_printed |= rows[call.caller].is_printed;
            inherited.weight += rows[call.caller].weight * graph.portion(call);
        }
        for &row in &group.members {
            let Regard { is_printed, weight } = *inherited;
            rows[row].is_printed =
                if is_printed { printed.lets_stay(row) } else { printed.has(row) };
            rows[row].weight = match weight {
                0.0 => f64::from(timed.has(row)),
                _ => weight * f64::from(timed.lets_stay(row)),
            };
        }
    }
    (rows, groups)
}

impl Figures {
    pub fn of(tally: Tally, table: &Table, settings: &Settings) -> Figures {
        let mut graph =
            CallGraph::new(table.rows.len(), tally.calls.iter().rev().copied().collect());
        let visits = visits(&graph);
        graph.groups.iter_mut().for_each(|group| group.members.sort_by_key(|&row| visits[row]));
        let (rows, groups) = regards(&graph, table, settings);
        let counts = |row: usize| rows[row].weight != 0.0;
        let own = tally
            .ticks
            .iter()
            .enumerate()
            .map(|(row, &ticks)| if counts(row) { ticks } else { 0.0 });
        let estimate =
            graph.estimate(&Vec::from_iter(own), |call| counts(call.caller) && counts(call.callee));

        let entry = |row: usize| {
            let (Regard { is_printed, weight }, own) = (rows[row], tally.ticks[row]);
            let shares = graph.made[row].iter().map(|&call| weight * estimate.calls[call].total());
            let counted = Time { own: own * weight, children: shares.fold(0.0, |a, b| a + b) };
            let time = Time { own, ..estimate.functions[row] };
            GraphEntry { time, counted, is_printed, ..GraphEntry::default() }
        };
        let mut entries: Vec<_> = (0..rows.len()).map(entry).collect();
        let counted = entries.iter().map(|entry| entry.counted.own).sum();

        // A cycle is numbered by the address of the member that the walk reaches first.
        let cycles = graph.groups.iter().enumerate().filter(|(_, group)| group.members.len() > 1);
        let mut cycles: Vec<_> =
            cycles.map(|(index, group)| (group.members.clone(), index)).collect();

        cycles.sort();
        for (members, group) in cycles {
            let cycle = Some(entries.len());
            members.iter().for_each(|&row| entries[row].cycle = cycle);
            let (Regard { is_printed, weight }, time) = (groups[group], estimate.groups[group]);
            let children = members.iter().map(|&row| entries[row].counted.children).sum();
            let counted = Time { own: weight * time.own, children };
            let calls = graph.groups[group].entries;
            entries.push(GraphEntry {
                time,
                counted,
                calls,
                is_printed,
                members,
                ..GraphEntry::default()
            });
        }

        let shares = estimate.calls.iter().rev();
        let made = tally
            .calls
            .iter()
            .zip(shares)
            .map(|(&call, time)| (call, time.scaled(rows[call.caller].weight)));
        let arcs = made.chain(tally.unmade.iter().map(|&call| (call, Time::default()))).collect();
        let mut figures = Figures { tally, entries, arcs, order: Vec::new(), counted };
        figures.link();
        figures.rank(table);
        figures
    }

    fn link(&mut self) {
        for (arc, &(Call { caller, callee, count }, _)) in self.arcs.iter().enumerate() {
            self.entries[caller].callees.push(arc);
            self.entries[callee].callers.push(arc);
            if caller == callee {
                self.entries[callee].inner_calls += count;
                continue;
            }
            self.entries[callee].calls += count;
            let cycle = self.entries[callee].cycle;
            if let Some(cycle) = cycle.filter(|_| self.entries[caller].cycle == cycle) {
                self.entries[cycle].inner_calls += count;
            }
        }
    }

    fn rank(&mut self, table: &Table) {
        let entries = &self.entries;
        let among_equals = |a: usize, b: usize| match (table.rows.get(a), table.rows.get(b)) {
            (Some(left), Some(right)) => (left.symbol.starts_with('_'))
                .cmp(&right.symbol.starts_with('_'))
                .then(entries[b].calls.cmp(&entries[a].calls))
                .then_with(|| left.symbol.cmp(&right.symbol)),
            (None, None) => Ordering::Equal,
            (left, right) => left.is_some().cmp(&right.is_some()),
        };
        self.order = (0..entries.len()).collect();
        self.order.sort_by(|&a, &b| {
            let total = |entry: usize| entries[entry].counted.total();
            total(b).total_cmp(&total(a)).then_with(|| among_equals(a, b))
        });
        for (index, &entry) in (1..).zip(&self.order) {
            self.entries[entry].index = index;
        }
    }

    /// Whether a call stays inside one function or one cycle, and so carries no time.
    pub fn is_inner(&self, call: &Call) -> bool {
        let cycle = self.entries[call.caller].cycle;
        call.caller == call.callee || cycle.is_some() && cycle == self.entries[call.callee].cycle
    }
}
