//! Time, amounts and calls by source line.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::graph::first_number_of_locations;
use super::{Selection, Tally, Totals};
use crate::profile::{FunctionId, INSTRUCTIONS, Line, Location, Profile, SourceId};

/// A line of a function, or of code that was inlined into it.
pub struct LineTotals {
    pub line: Line,
    /// In the line's own instructions, and not in code that was inlined there.
    pub self_cost: f64,
    pub self_samples: u64,
    pub total_cost: f64,
    /// By measure, and like `self_cost`. They mean nothing in a function that the measure does not cover.
    pub amounts: Vec<u64>,
    /// How often its most frequent instruction ran.
    pub executions: u64,
    /// The costliest first.
    pub sites: Vec<Site>,
}

impl LineTotals {
    pub fn place(&self) -> (FunctionId, SourceId, u32) {
        (self.line.function, self.line.source, self.line.number)
    }
}

/// The calls of one function from one line.
pub struct Site {
    /// This may be a function that was inlined at the line, which has a time and no count.
    pub callee: FunctionId,
    /// The function inlined at the line, whose code makes the calls.
    pub through: Option<FunctionId>,
    pub calls: Option<u64>,
    pub cost: f64,
}

#[derive(Default)]
struct LineTally {
    own: Tally,
    total: Tally,
    amounts: FxHashMap<usize, u64>,
    executions: u64,
    sites: FxHashMap<(FunctionId, Option<FunctionId>), Tally>,
}

struct Ledger {
    /// By function.
    wanted: Vec<bool>,
    lines: FxHashMap<(FunctionId, Line), LineTally>,
}

impl Ledger {
    /// Visits a location's lines for each wanted function that holds them, with the function that
    /// is inlined at the line if there is one.
    fn visit(&mut self, at: &Location, mut visit: impl FnMut(&mut LineTally, Option<FunctionId>)) {
        let inlined = at.lines.iter().zip(1..).filter(|(line, _)| line.function != at.function);
        let holders = inlined.map(|(line, depth)| (line.function, depth));
        for (holder, depth) in holders.chain([(at.function, at.lines.len())]) {
            if self.wanted[holder.index()] {
                let mut inner = None;
                for &line in &at.lines[..depth] {
                    visit(self.lines.entry((holder, line)).or_default(), inner);
                    inner = Some(line.function);
                }
            }
        }
    }

    /// Adds a stack or an arc that is at this location. With no callee, it ends there.
    fn charge(&mut self, at: &Location, callee: Option<FunctionId>, add: impl Fn(&mut Tally)) {
        self.visit(at, |line, inlined| {
            add(&mut line.total);
            if let Some(inlined) = inlined {
                add(line.sites.entry((inlined, None)).or_default());
            }
            match callee {
                Some(callee) => add(line.sites.entry((callee, inlined)).or_default()),
                None if inlined.is_none() => add(&mut line.own),
                None => {}
            }
        });
    }
}

/// The lines of each of these functions, in the order of their places.
///
/// The `self_cost` of a function's lines add up to its own. An inlined function's lines are
/// summed over all its copies.
pub fn lines(
    profile: &Profile,
    selection: &Selection,
    totals: &Totals,
    functions: &[FunctionId],
) -> FxHashMap<FunctionId, Vec<LineTotals>> {
    let mut wanted = vec![false; profile.functions.len()];
    functions.iter().for_each(|id| wanted[id.index()] = true);
    let mut ledger = Ledger { wanted, lines: FxHashMap::default() };
    for (index, stack, seconds) in
        selection.stacks(profile).filter(|(_, stack, _)| !stack.kind.overhead)
    {
        let mut callee = None;
        for at in profile.walk(stack.leaf) {
            ledger.charge(at, callee, |tally| tally.charge(index, seconds, stack.samples));
            callee = Some(at.function);
        }
    }
    for measure in totals.measures.iter().filter(|measure| measure.total.is_some()) {
        let is_metric = selection.metric.measure() == Some(measure.id);
        let is_executions = profile[measure.id].name == INSTRUCTIONS;
        for (id, amount) in selection.amounts_by_location(profile, measure.id) {
            let location = &profile[id];
            if is_metric {
                let index = first_number_of_locations(profile) + id.index();
                ledger.charge(location, None, |tally| tally.charge(index, amount as f64, 0));
            }
            ledger.visit(location, |line, inlined| {
                if inlined.is_none() {
                    *line.amounts.entry(measure.id.index()).or_default() += amount;
                    // Hidden code is charged to a place without an address.
                    if is_executions && location.address.0 != 0 {
                        line.executions = line.executions.max(amount);
                    }
                }
            });
        }
    }
    for (index, arc) in (profile.stacks.len()..).zip(selection.arcs(profile)) {
        let (site, entry) = (&profile[arc.caller], &profile[arc.callee]);
        let cost = totals.estimate(profile, arc);
        ledger.charge(site, Some(entry.function), |tally| {
            tally.calls += if tally.last_stack == Some(index) { 0 } else { arc.count };
            tally.charge(index, cost, 0);
        });
        // So that a function that no sample saw still shows where it begins.
        ledger.visit(entry, |_, _| {});
    }

    let mut functions = FxHashMap::<_, Vec<_>>::default();
    for ((holder, line), LineTally { own, total, amounts, executions, sites }) in ledger.lines {
        let sites = sites.into_iter().map(|((callee, through), tally)| {
            let calls = totals.counted.has(&profile[callee]).then_some(tally.calls);
            Site { callee, through, calls, cost: tally.cost }
        });
        let is_telling = |site: &Site| site.cost > 0.0 || site.calls.is_some();
        let mut sites: Vec<_> = sites.filter(is_telling).collect();
        sites.sort_by_key(|site| {
            (Reverse((site.cost.to_bits(), site.calls)), site.through, site.callee)
        });
        functions.entry(holder).or_default().push(LineTotals {
            line,
            self_cost: own.cost,
            self_samples: own.samples,
            total_cost: total.cost,
            amounts: (0..profile.measures.len())
                .map(|at| amounts.get(&at).copied().unwrap_or(0))
                .collect(),
            executions,
            sites,
        });
    }
    for lines in functions.values_mut() {
        lines.sort_by_key(LineTotals::place);
    }
    functions
}
