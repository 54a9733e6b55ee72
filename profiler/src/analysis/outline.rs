//! The part of a call graph that is worth drawing.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{ArcTotals, FunctionTotals, Totals};
use crate::profile::{FunctionId, Profile};

/// A function only passes time on if this much of it comes by one arc and leaves by one.
const NEARLY_ALL: f64 = 0.97;
/// Code that was not built with `-pg` needs this share of the time to be drawn.
const LEAST_FOREIGN_SHARE: f64 = 0.005;
/// Where not every function is drawn, an arc needs this share, or to be its callee's costliest.
const LEAST_ARC: f64 = 0.005;
/// How many callers are followed in search of one that is drawn.
const LONGEST_DETOUR: usize = 100;

pub struct Outline<'a> {
    /// The neighbours of the functions that a filter chose have no figures.
    pub functions: IndexMap<FunctionId, Option<&'a FunctionTotals>, FxBuildHasher>,
    pub arcs: Vec<&'a ArcTotals>,
    /// A function leads to another, by way of some that are left out.
    pub detours: Vec<(FunctionId, FunctionId)>,
}

/// Each function's costliest arc to another function, by the end that `own` gives.
fn costliest(
    totals: &Totals,
    own: fn(&ArcTotals) -> FunctionId,
) -> FxHashMap<FunctionId, &ArcTotals> {
    let arcs = totals.arcs.iter().rev().filter(|arc| arc.caller != arc.callee);
    arcs.map(|arc| (own(arc), arc)).collect()
}

impl<'a> Outline<'a> {
    /// At most `room` functions: those with the most time and calls, and those where time divides.
    pub fn of(profile: &Profile, totals: &'a Totals, room: usize) -> Self {
        let inward = costliest(totals, |arc| arc.callee);
        let outward = costliest(totals, |arc| arc.caller);
        let share = |cost: f64| cost / totals.function_cost().max(1e-9);
        let all_calls = totals.calls.unwrap_or(0).max(1) as f64;
        let weight =
            |cost, calls: Option<u64>| share(cost) + 0.25 * calls.unwrap_or(0) as f64 / all_calls;
        let worth = |row: &FunctionTotals| {
            let is_all = |arc: Option<&&ArcTotals>| {
                arc.is_some_and(|arc| arc.cost >= NEARLY_ALL * row.total_cost)
            };
            let passes_on = is_all(inward.get(&row.id))
                && is_all(outward.get(&row.id))
                && profile[row.id].name != "main";
            let below = if passes_on { 0.01 } else { 0.5 } * row.total_cost;
            weight(4.0 * row.self_cost + below, row.calls)
        };
        let matters = |row: &&FunctionTotals| {
            let function = &profile[row.id];
            let is_called = profile[function.module].instrumented && inward.contains_key(&row.id);
            let is_own = function.instrumented || is_called;
            let cost = if totals.calls.is_some() { row.self_cost } else { row.total_cost };
            let is_own = is_own && (row.total_cost > 0.0 || !totals.is_focused);
            is_own || share(cost) >= LEAST_FOREIGN_SHARE || room == usize::MAX || totals.is_filtered
        };
        let mut rows: Vec<_> =
            totals.functions.iter().filter(matters).map(|row| (worth(row), row)).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let least = if rows.len() > room { LEAST_ARC } else { 0.0 };
        let mut functions: IndexMap<_, _, _> =
            rows.into_iter().take(room).map(|(_, row)| (row.id, Some(row))).collect();
        if totals.is_filtered {
            for id in totals.arcs.iter().flat_map(|arc| [arc.caller, arc.callee]) {
                if functions.len() < room {
                    functions.entry(id).or_default();
                }
            }
        }

        let is_drawn = |id: FunctionId| functions.contains_key(&id);
        let mut arcs: Vec<_> =
            totals.arcs.iter().filter(|arc| is_drawn(arc.caller) && is_drawn(arc.callee)).collect();
        arcs.sort_by(|a, b| weight(b.cost, b.calls).total_cmp(&weight(a.cost, a.calls)));
        let mut spare = room / 2;
        arcs.retain(|arc| {
            let is_main = inward.get(&arc.callee).is_some_and(|main| main.caller == arc.caller);
            is_main
                || weight(arc.cost, arc.calls) >= least
                    && spare.checked_sub(1).map(|left| spare = left).is_some()
        });

        let direct: FxHashSet<_> = arcs.iter().map(|arc| (arc.caller, arc.callee)).collect();
        let detour = |&id: &FunctionId| {
            let caller = |id: &FunctionId| inward.get(id).map(|arc| arc.caller);
            let mut callers = std::iter::successors(caller(&id), caller).take(LONGEST_DETOUR);
            let from = callers.find(|&caller| is_drawn(caller))?;
            (from != id && !direct.contains(&(from, id))).then_some((from, id))
        };
        let detours = functions.keys().filter_map(detour).collect();
        Outline { functions, arcs, detours }
    }
}
