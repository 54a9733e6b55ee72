//! The totals of the measures that a profile declares.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{HIDDEN, Selection, Totals, functions_at};
use crate::profile::{
    Amounts, BlockId, CoverageId, Function, FunctionId, LocationId, MeasureId, ModuleId, ProcessId,
    Profile, ThreadId,
};

pub struct MeasureTotals {
    pub id: MeasureId,
    /// `None` if it was not counted in the selection.
    pub total: Option<u64>,
    /// Nothing was lost, and every run counted the same code. Some code may still be uncounted.
    pub is_exact: bool,
    /// The sampled user time of the functions that have no amount.
    pub uncounted_seconds: f64,
    /// Each function's own amount.
    pub(super) own: FxHashMap<FunctionId, u64>,
    by_thread: FxHashMap<ThreadId, u64>,
    /// The coverages of all the selection's processes.
    coverages: FxHashMap<ModuleId, BTreeSet<CoverageId>>,
    /// The processes whose amounts are not split by thread.
    pooled: FxHashSet<ProcessId>,
}

/// The sum of a row, over all instructions.
pub(super) fn sum_of(profile: &Profile, row: &Amounts) -> u64 {
    row.iter().map(|(block, amount)| amount * profile[block].locations.len() as u64).sum()
}

/// Adds up rows by instruction.
pub fn by_location<'a>(
    profile: &Profile,
    rows: impl Iterator<Item = &'a Amounts>,
) -> FxHashMap<LocationId, u64> {
    let mut by_block = FxHashMap::<BlockId, u64>::default();
    for (block, amount) in rows.flat_map(Amounts::iter) {
        *by_block.entry(block).or_default() += amount;
    }
    let mut sums = FxHashMap::default();
    for (block, amount) in by_block {
        for &location in &profile[block].locations {
            *sums.entry(location).or_default() += amount;
        }
    }
    sums
}

impl Selection {
    pub fn amounts_by_location(
        &self,
        profile: &Profile,
        measure: MeasureId,
    ) -> FxHashMap<LocationId, u64> {
        by_location(profile, self.amounts(profile).filter(|row| row.measure == measure))
    }
}

fn coverages_of(
    profile: &Profile,
    process: ProcessId,
    measure: MeasureId,
) -> impl Iterator<Item = CoverageId> {
    profile[process].coverages.iter().copied().filter(move |&id| profile[id].measure == measure)
}

impl MeasureTotals {
    pub(super) fn new(
        profile: &Profile,
        selection: &Selection,
        id: MeasureId,
        inlines: bool,
    ) -> MeasureTotals {
        let mut this = MeasureTotals {
            id,
            total: None,
            is_exact: false,
            uncounted_seconds: 0.0,
            own: FxHashMap::default(),
            by_thread: FxHashMap::default(),
            coverages: FxHashMap::default(),
            pooled: selection.pooled_amounts(profile),
        };
        let processes =
            BTreeSet::from_iter(selection.threads(profile).map(|id| profile[id].process));
        if selection.by_thread && processes.iter().any(|process| this.pooled.contains(process)) {
            return this;
        }
        for coverage in processes.iter().flat_map(|&process| coverages_of(profile, process, id)) {
            this.coverages.entry(profile[coverage].module).or_default().insert(coverage);
        }
        if this.coverages.is_empty() {
            return this;
        }

        for row in selection.amounts(profile).filter(|row| row.measure == id) {
            *this.by_thread.entry(row.thread).or_default() += sum_of(profile, row);
        }
        this.total = Some(this.by_thread.values().sum());
        for (location, amount) in selection.amounts_by_location(profile, id) {
            let location = &profile[location];
            let function = functions_at(location, inlines).next().unwrap_or(location.function);
            *this.own.entry(function).or_default() += amount;
        }
        for (_, stack, seconds) in selection.cpu_stacks(profile) {
            let function = profile[profile[stack.leaf].location].function;
            let is_own = !stack.kind.overhead && !stack.kind.system;
            if is_own && !this.covers(profile, &profile[function]) {
                this.uncounted_seconds += seconds;
            }
        }
        this.is_exact = processes.iter().all(|&id| !profile[profile[id].run].amounts_missing)
            && this.own.keys().all(|&function| this.covers(profile, &profile[function]))
            && this.is_even(profile, selection, &processes);
        this
    }

    /// Whether each run has counted all the code that it ran and that another run counted.
    fn is_even(
        &self,
        profile: &Profile,
        selection: &Selection,
        processes: &BTreeSet<ProcessId>,
    ) -> bool {
        let (mut counted, mut ran) = (FxHashSet::default(), FxHashSet::default());
        for &id in processes {
            let process = &profile[id];
            let modules = coverages_of(profile, id, self.id).map(|id| profile[id].module);
            counted.extend(modules.map(|module| (process.run, module)));
            ran.extend(process.executables.iter().map(|&module| (process.run, module)));
        }
        for (_, stack, _) in selection.cpu_stacks(profile) {
            let function = profile[profile[stack.leaf].location].function;
            ran.insert((profile.run_of(stack.thread), profile[function].module));
        }
        let counting_runs = FxHashSet::from_iter(counted.iter().map(|&(run, _)| run));
        ran.iter().all(|&(run, module)| {
            counted.contains(&(run, module))
                || counting_runs.contains(&run) && !self.coverages.contains_key(&module)
        }) || counting_runs.len() == 1 && selection.runs(profile).len() == 1
    }

    /// The modules in which something was counted.
    pub fn modules(&self) -> impl Iterator<Item = ModuleId> {
        self.coverages.keys().copied()
    }

    /// The functions whose own amount is not 0.
    pub(super) fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.own.iter().filter(|&(_, &amount)| amount > 0).map(|(&id, _)| id)
    }

    /// Whether the function has an amount, which may be 0.
    pub fn covers(&self, profile: &Profile, function: &Function) -> bool {
        match self.coverages.get(&function.module) {
            Some(_) if function.inlined => true,
            Some(coverages) => coverages.iter().all(|&id| profile[id].has(function.start)),
            None => self.total.is_some() && function.name == HIDDEN,
        }
    }

    /// The amount in a function's own code.
    pub fn of(&self, profile: &Profile, function: FunctionId) -> Option<u64> {
        let amount = self.own.get(&function).copied().unwrap_or(0);
        self.covers(profile, &profile[function]).then_some(amount)
    }

    /// The amount of one thread, which has these rows.
    pub(super) fn of_thread(&self, profile: &Profile, rows: &[ThreadId]) -> Option<u64> {
        let sum = rows.iter().filter_map(|row| self.by_thread.get(row)).sum();
        let processes = || rows.iter().map(|&row| profile[row].process);
        let is_counted = processes().any(|id| coverages_of(profile, id, self.id).next().is_some());
        let may_be_pooled = sum == 0 && processes().any(|id| self.pooled.contains(&id));
        (self.total.is_some() && is_counted && !may_be_pooled).then_some(sum)
    }
}

impl Totals {
    /// The measure that is shown beside time: the first that was counted.
    pub fn main_measure(&self) -> Option<&MeasureTotals> {
        self.measures.iter().find(|measure| measure.total.is_some())
    }

    /// The totals of a measure, if it was counted.
    pub fn measure_named(&self, profile: &Profile, name: &str) -> Option<&MeasureTotals> {
        let measure = &self.measures[profile.measure_named(name)?.index()];
        measure.total.map(|_| measure)
    }

    /// Whether a function's own cost is known.
    pub fn has_cost(&self, profile: &Profile, id: FunctionId) -> bool {
        self.has_costs()
            && self.of_metric().is_none_or(|measure| measure.covers(profile, &profile[id]))
    }

    /// The totals of its metric, unless that is a time.
    pub fn of_metric(&self) -> Option<&MeasureTotals> {
        self.metric.measure().map(|id| &self.measures[id.index()])
    }
}
