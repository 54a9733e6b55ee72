//! The running sums from which totals are made.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{HIDDEN, Selection, Totals, Waited, functions_at};
use crate::profile::{FunctionId, Profile, ThreadId};

/// A function's or an arc's running sums.
#[derive(Default)]
pub(super) struct Tally {
    pub calls: u64,
    pub cost: f64,
    pub samples: u64,
    /// The last stack that was added, so that recursion adds each only once.
    pub last_stack: Option<usize>,
}

impl Tally {
    pub fn charge(&mut self, stack: usize, cost: f64, samples: u64) {
        if self.last_stack.replace(stack) != Some(stack) {
            self.cost += cost;
            self.samples += samples;
        }
    }
}

/// Locations are charged under numbers that no stack, arc or wait has.
pub(super) fn first_number_of_locations(profile: &Profile) -> usize {
    profile.stacks.len() + profile.arcs.len() + profile.waits.len()
}

/// What was spent in a function's own code.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnCost {
    pub cost: f64,
    pub samples: u64,
}

/// A function's time in the kernel.
#[derive(Default)]
pub(super) struct SystemTally {
    pub own_seconds: f64,
    /// With it anywhere on the stack.
    pub total: Tally,
}

/// A function's waits.
#[derive(Default)]
pub(super) struct WaitTally {
    pub own: Waited,
    pub total: Waited,
    pub last_stack: Option<usize>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub functions: FxHashMap<FunctionId, Tally>,
    pub own: FxHashMap<FunctionId, OwnCost>,
    pub arcs: FxHashMap<(FunctionId, FunctionId), Tally>,
    pub waits: FxHashMap<FunctionId, WaitTally>,
    pub system: FxHashMap<FunctionId, SystemTally>,
    /// Time in processes that never called the function. A fork is born inside its parent's calls.
    pub inherited: FxHashMap<FunctionId, Tally>,
}

impl Graph {
    /// `path` runs from the leaf outwards.
    pub fn charge(&mut self, index: usize, path: &[FunctionId], seconds: f64, samples: u64) {
        let own = self.own.entry(path[0]).or_default();
        own.cost += seconds;
        own.samples += samples;
        for &function in path {
            self.functions.entry(function).or_default().charge(index, seconds, samples);
        }
        for pair in path.windows(2) {
            self.arcs.entry((pair[1], pair[0])).or_default().charge(index, seconds, samples);
        }
    }

    /// Gives each function that has an amount a row. The amounts of the selection's metric are their costs.
    pub fn charge_amounts(
        &mut self,
        profile: &Profile,
        selection: &Selection,
        totals: &Totals,
        inlines: bool,
    ) {
        for &function in totals.measures.iter().flat_map(|measure| measure.own.keys()) {
            self.functions.entry(function).or_default();
        }
        let Some(measure) = totals.of_metric().filter(|measure| measure.total.is_some()) else {
            return;
        };
        let (first, mut path) = (first_number_of_locations(profile), Vec::new());
        for (location, amount) in selection.amounts_by_location(profile, measure.id) {
            path.clear();
            path.extend(functions_at(&profile[location], inlines));
            self.charge(first + location.index(), &path, amount as f64, 0);
        }
    }

    pub fn charge_system(&mut self, index: usize, path: &[FunctionId], seconds: f64) {
        self.system.entry(path[0]).or_default().own_seconds += seconds;
        for &function in path {
            self.system.entry(function).or_default().total.charge(index, seconds, 0);
        }
    }

    /// Where all of a function's callers on a stack were hidden, its calls from hidden code get that time.
    pub fn charge_hidden_callers(
        &mut self,
        profile: &Profile,
        selection: &Selection,
        inlines: bool,
    ) {
        let Some(&(hidden, _)) =
            self.arcs.keys().find(|(caller, _)| profile[*caller].name == HIDDEN)
        else {
            return;
        };
        for (index, stack, cost) in selection.stacks(profile) {
            if stack.kind.overhead || stack.kind.truncated {
                continue;
            }
            let outermost =
                profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines)).last();
            if let Some(arc) = outermost.and_then(|callee| self.arcs.get_mut(&(hidden, callee))) {
                arc.charge(index, cost, stack.samples);
            }
        }
    }

    pub fn add_inherited(&mut self, profile: &Profile, selection: &Selection) {
        let pid = |thread: ThreadId| profile[profile[thread].process].pid;
        let arcs = selection.arcs(profile);
        let called =
            FxHashSet::from_iter(arcs.map(|arc| (pid(arc.thread), profile[arc.callee].function)));
        for (index, stack, seconds) in
            selection.stacks(profile).filter(|(_, stack, _)| !stack.kind.overhead)
        {
            let (pid, path) = (pid(stack.thread), profile.walk(stack.leaf).map(|at| at.function));
            for id in path.filter(|&id| profile[id].instrumented && !called.contains(&(pid, id))) {
                self.inherited.entry(id).or_default().charge(index, seconds, 0);
            }
        }
    }

    pub fn charge_wait(&mut self, index: usize, path: &[FunctionId], waited: Waited) {
        self.waits.entry(path[0]).or_default().own.add(waited);
        for &function in path {
            self.functions.entry(function).or_default();
            let tally = self.waits.entry(function).or_default();
            if tally.last_stack.replace(index) != Some(index) {
                tally.total.add(waited);
            }
        }
    }
}
