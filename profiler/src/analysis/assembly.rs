//! Time and counts by instruction.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{MeasureTotals, Selection, Tally, Totals};
use crate::profile::{
    ElfAddr, Flow, FunctionId, INSTRUCTIONS, Instruction, Profile, TAKEN_BRANCHES,
};

pub struct AssemblyRow {
    pub instruction: Instruction,
    /// The time of the selection's metric, or CPU time if that is no time.
    pub self_seconds: f64,
    /// With that of the functions that it calls.
    pub total_seconds: f64,
    /// `None` where they were not counted.
    pub executions: Option<u64>,
    /// `None` also for all but conditional branches.
    pub taken: Option<u64>,
}

#[derive(Default)]
struct Cost {
    self_seconds: f64,
    total: Tally,
    executions: u64,
    taken: u64,
}

/// What was measured at each address of each function.
pub struct Costs<'a> {
    profile: &'a Profile,
    functions: FxHashMap<FunctionId, BTreeMap<ElfAddr, Cost>>,
    executions: Option<&'a MeasureTotals>,
    taken: Option<&'a MeasureTotals>,
}

impl<'a> Costs<'a> {
    pub fn of(profile: &'a Profile, selection: &Selection, totals: &'a Totals) -> Costs<'a> {
        let mut this = Costs {
            profile,
            functions: FxHashMap::default(),
            executions: totals.measure_named(profile, INSTRUCTIONS),
            taken: totals.measure_named(profile, TAKEN_BRANCHES),
        };
        let timed = Selection { metric: selection.metric.time(), ..selection.clone() };
        for (index, stack, seconds) in timed.stacks(profile) {
            if stack.kind.overhead {
                continue;
            }
            for (depth, location) in profile.walk(stack.leaf).enumerate() {
                let cost = this.at(location.function, location.address);
                cost.total.charge(index, seconds, 0);
                cost.self_seconds += if depth == 0 { seconds } else { 0.0 };
            }
        }
        let amounts = |measure: Option<&MeasureTotals>| {
            measure.map(|measure| selection.amounts_by_location(profile, measure.id))
        };
        for (id, amount) in amounts(this.executions).unwrap_or_default() {
            this.at(profile[id].function, profile[id].address).executions += amount;
        }
        for (id, amount) in amounts(this.taken).unwrap_or_default() {
            this.at(profile[id].function, profile[id].address).taken += amount;
        }
        this
    }

    fn at(&mut self, function: FunctionId, address: ElfAddr) -> &mut Cost {
        self.functions.entry(function).or_default().entry(address).or_default()
    }

    /// Gives a function's instructions their figures.
    pub fn rows(&self, function: FunctionId, instructions: Vec<Instruction>) -> Vec<AssemblyRow> {
        let covers = |measure: Option<&MeasureTotals>| {
            measure.is_some_and(|measure| measure.covers(self.profile, &self.profile[function]))
        };
        let (has_executions, has_taken) = (covers(self.executions), covers(self.taken));
        let none = BTreeMap::new();
        let costs = self.functions.get(&function).unwrap_or(&none);
        let row = |instruction: Instruction| {
            // A caller's address is in the last byte of its call.
            let inside = costs.range(instruction.address..instruction.end()).map(|(_, cost)| cost);
            let is_branch = matches!(instruction.flow, Flow::Branch(_));
            AssemblyRow {
                self_seconds: inside.clone().fold(0.0, |sum, cost| sum + cost.self_seconds),
                total_seconds: inside.clone().fold(0.0, |sum, cost| sum + cost.total.cost),
                // A jump over a prefix, such as `lock`, runs the same instruction from a later byte.
                executions: has_executions
                    .then(|| inside.clone().map(|cost| cost.executions).sum()),
                taken: (has_taken && is_branch).then(|| inside.map(|cost| cost.taken).sum()),
                instruction,
            }
        };
        instructions.into_iter().map(row).collect()
    }
}
