//! What the page is told about each scope, since it can't add that up itself.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::scopes::Scope;
use super::tracks::Tracks;
use crate::analysis::stretch::Stretch;
use crate::analysis::timeline::Timeline;
use crate::analysis::tree::tree;
use crate::analysis::{Metric, Selection, Totals};
use crate::profile::printable;
use crate::report::{View, overview, when};

const LEAST_BRANCH: f64 = 0.00002;
const FILTERED: &str = "A filter chose the functions on this page. Others may be hotter.";

/// The times that stand in for stacks, where some runs come from gmon files.
fn estimates(view: &View, selection: &Selection) -> Value {
    let (profile, selection) =
        (view.profile, &Selection { metric: Metric::Cpu, ..selection.clone() });
    let totals = view.totals_of(selection);
    let sites = selection
        .arcs(profile)
        .map(|arc| (arc.caller.0, profile[arc.callee].function.0, totals.estimate(profile, arc)));
    let (_, branches) = tree(profile, selection, view.inlines, LEAST_BRANCH);
    let branches = branches.iter().map(|it| {
        let step = it
            .step
            .function()
            .map_or_else(|| json!(printable(&it.step.name(profile))), |id| json!(id.0));
        (step, it.depth, it.cost)
    });
    json!({
        "totals": Vec::from_iter(totals.functions.iter().map(|it| (it.id.0, it.total_cost))),
        "arcs": Vec::from_iter(totals.arcs.iter().map(|it| (it.caller.0, it.callee.0, it.cost))),
        "sites": Vec::from_iter(sites.filter(|site| site.2 > 0.0)),
        "branches": Vec::from_iter(branches),
    })
}

/// The spike and the lull that the text names.
pub fn unusual_stretches(view: &View, totals: &Totals) -> Vec<Value> {
    let View { profile, selection, .. } = view;
    let Some(timeline) = Timeline::of(profile, selection) else { return Vec::new() };
    let describe = |stretch: Stretch| {
        json!({
            "start": stretch.bounds_ns.start as f64 / 1e9,
            "end": stretch.bounds_ns.end as f64 / 1e9,
            "id": stretch.function.map(|id| id.0),
            "rate": stretch.rate,
            "rateElsewhere": stretch.rate_elsewhere,
        })
    };
    let activity = timeline.activity(profile, selection);
    when::unusual(view, selection, totals, (&timeline, &activity))
        .into_iter()
        .map(describe)
        .collect()
}

pub fn of(view: &View, scope: &Scope, totals: &Totals, tracks: &Tracks) -> Value {
    let profile = view.profile;
    let facts = overview::facts(profile, totals);
    let mut warnings = overview::warnings(profile, totals);
    warnings.extend(totals.is_filtered.then(|| FILTERED.into()));
    let counted = &totals.counted;
    let chosen = (0_u32..).zip(&profile.functions).filter(|(_, function)| counted.has(function));
    json!({
        "group": scope.group,
        "label": printable(&scope.label),
        "tracks": BTreeSet::from_iter(scope.threads.iter().map(|&id| tracks.of(id))),
        "countedModules": BTreeSet::from_iter(counted.modules.iter().map(|id| id.0)),
        "countedOnly": (!counted.patterns.is_empty()).then(|| Vec::from_iter(chosen.map(|it| it.0))),
        "isExact": totals.is_exact(profile),
        "missesCalls": totals.misses_calls(profile),
        "facts": Vec::from_iter(facts.into_iter().map(|(it, text)| (it, printable(&text)))),
        "warnings": Vec::from_iter(warnings.iter().map(|warning| printable(warning))),
        "estimates": totals.is_estimated.then(|| estimates(view, &scope.selection)),
    })
}
