//! Finding the tail calls that make a profile's stacks and its counts disagree.
//!
//! If `main` calls `hop`, and `hop` jumps to `landing`, then stubs count `main -> hop` and
//! `hop -> landing`, but the samples show `landing` directly under `main`. A profile does not say
//! which of its call sites are jumps. So this looks for a site that is sampled above one function,
//! and has counted calls only of others.
//!
//! `mcount` counts both calls as `main`'s, at one site. So does a call through a pointer, and only the
//! code of `hop` tells the two apart.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ArcTotals, HIDDEN, Metric, functions_at};
use crate::profile::{ElfAddr, Flow, FunctionId, Instruction, LocationId, Profile};

/// The most jumps in a row that are followed.
const LONGEST_CHAIN: usize = 6;

type Functions = FxHashSet<FunctionId>;

#[derive(Debug, Default, PartialEq)]
pub struct TailCalls {
    /// The callers and callees whose time is, at least in part, that of calls which are counted
    /// under a function between them.
    pub arcs: BTreeSet<(FunctionId, FunctionId)>,
    /// The functions whose totals leave out code that they jump to.
    pub functions: BTreeSet<FunctionId>,
    /// Those of them whose jumps are not counted as their own calls. An estimate from the counts leaves
    /// those out too.
    pub uncounted: BTreeSet<FunctionId>,
}

/// The functions on the shortest ways from one of `starts` to `end`, without `end` itself.
fn chain(
    jumps: &FxHashMap<FunctionId, Functions>,
    starts: &Functions,
    end: FunctionId,
) -> Functions {
    let targets = |id: &FunctionId| jumps.get(id).into_iter().flatten().copied();
    let (mut levels, mut seen) = (Vec::new(), starts.clone());
    let mut level = starts.clone();
    while !level.contains(&end) {
        if level.is_empty() || levels.len() == LONGEST_CHAIN {
            return Functions::default();
        }
        let next = level.iter().flat_map(targets).filter(|&id| seen.insert(id)).collect();
        levels.push(std::mem::replace(&mut level, next));
    }
    let (mut found, mut wanted) = (Functions::default(), Functions::from_iter([end]));
    for mut level in levels.into_iter().rev() {
        level.retain(|id| targets(id).any(|target| wanted.contains(&target)));
        found.extend(&level);
        wanted = level;
    }
    found
}

fn jump_targets(code: &[Instruction]) -> Vec<ElfAddr> {
    let target = |instruction: &Instruction| match instruction.flow {
        Flow::Branch(target) | Flow::Jump(target) => Some(target),
        Flow::Next | Flow::IndirectJump | Flow::Call | Flow::Stop => None,
    };
    code.iter().filter_map(target).collect()
}

impl TailCalls {
    /// `code` gives a function's instructions, or none if its binary is not at hand.
    pub fn of(
        profile: &Profile,
        inlines: bool,
        code: impl Fn(FunctionId) -> Vec<Instruction>,
    ) -> TailCalls {
        let mut sampled = FxHashMap::<LocationId, Functions>::default();
        for frame in &profile.frames {
            if let Some(caller) = frame.caller {
                let callee = profile[frame.location].function;
                sampled.entry(profile[caller].location).or_default().insert(callee);
            }
        }
        let mut counted = FxHashMap::<LocationId, Functions>::default();
        let mut jumps = FxHashMap::<FunctionId, Functions>::default();
        let mut called = Functions::default();
        for arc in &profile.arcs {
            let callee = profile[arc.callee].function;
            counted.entry(arc.caller).or_default().insert(callee);
            called.insert(callee);
            // A jump leaves no return address, so a site that is on a stack is a real call.
            if !sampled.contains_key(&arc.caller) {
                jumps.entry(profile[arc.caller].function).or_default().insert(callee);
            }
        }
        // Hiding joins a site to the callees of its hidden callee.
        let has_hidden = profile.functions.iter().any(|function| function.name == HIDDEN);

        let mut found = TailCalls::default();
        let mut targets = FxHashMap::default();
        for callees in counted.values().filter(|callees| callees.len() > 1) {
            let starts = FxHashSet::from_iter(
                callees.iter().map(|&id| (profile[id].module, profile[id].start)),
            );
            for &id in callees {
                let function = &profile[id];
                let targets = targets.entry(id).or_insert_with(|| jump_targets(&code(id)));
                let is_sibling = |&target: &ElfAddr| {
                    target != function.start && starts.contains(&(function.module, target))
                };
                if targets.iter().any(is_sibling) {
                    found.uncounted.insert(id);
                }
            }
        }
        for (&site, seen) in &sampled {
            let Some(callees) = counted.get(&site) else { continue };
            for &callee in seen.difference(callees) {
                if called.contains(&callee) {
                    let between = chain(&jumps, callees, callee);
                    if !between.is_empty() {
                        let caller = functions_at(&profile[site], inlines).next();
                        found.arcs.extend(caller.map(|caller| (caller, callee)));
                        found.functions.extend(between);
                    }
                } else if callees.len() == 1 && !has_hidden && !is_linkage(profile, callee) {
                    // The site's only callee has jumped to code whose calls are not counted.
                    found.uncounted.extend(callees);
                }
            }
        }
        found.functions.extend(&found.uncounted);
        found
    }

    /// Whether a function's total of the metric leaves out code that it jumps to.
    pub fn cuts_short(&self, id: FunctionId, metric: Metric) -> bool {
        self.uncounted.contains(&id) || metric.measure().is_none() && self.functions.contains(&id)
    }

    /// The words that mark an arc whose time and whose count do not belong together.
    pub fn describe(&self, arc: &ArcTotals, metric: Metric) -> Option<&'static str> {
        let is_marked = metric.measure().is_none()
            && arc.cost > 0.0
            && self.arcs.contains(&(arc.caller, arc.callee));
        is_marked.then_some(if arc.calls > Some(0) { "also by tail call" } else { "by tail call" })
    }
}

/// Whether it is code that a call passes on its way into another file.
fn is_linkage(profile: &Profile, id: FunctionId) -> bool {
    let function = &profile[id];
    function.name.ends_with("@plt") || profile[function.module].name().starts_with("ld-")
}
