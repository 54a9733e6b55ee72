//! What the page is told about the whole and about each scope, since it can't add that up itself.

use std::collections::BTreeSet;

use serde::Serialize;

use super::amounts::{Coverage, Uncounted};
use super::scopes::Scope;
use super::tracks::Tracks;
use crate::analysis::Totals;
use crate::analysis::stretch::Stretch;
use crate::analysis::timeline::Timeline;
use crate::profile::printable;
use crate::report::{View, overview, when};

const FILTERED: &str = "A filter chose the functions on this page. Others may be hotter.";

/// A spike or a lull. Times are in seconds, and rates are shares of one CPU.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unusual {
    start: f64,
    end: f64,
    /// The id of its function, unless it is the program's.
    id: Option<u32>,
    rate: f64,
    rate_elsewhere: f64,
}

/// The spike and the lull that the text names.
pub fn unusual_stretches(view: &View, totals: &Totals) -> Vec<Unusual> {
    let View { profile, selection, .. } = view;
    let Some(timeline) = Timeline::of(profile, selection) else { return Vec::new() };
    let describe = |stretch: Stretch| Unusual {
        start: stretch.bounds_ns.start as f64 / 1e9,
        end: stretch.bounds_ns.end as f64 / 1e9,
        id: stretch.function.map(|id| id.0),
        rate: stretch.rate,
        rate_elsewhere: stretch.rate_elsewhere,
    };
    let activity = timeline.activity(profile, selection);
    let stretches = when::unusual(view, selection, totals, (&timeline, &activity));
    stretches.into_iter().map(describe).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    group: &'static str,
    name: String,
    label: String,
    tracks: BTreeSet<u32>,
    counted_modules: BTreeSet<u32>,
    /// The functions whose calls were counted, if patterns chose them.
    counted_only: Option<Vec<u32>>,
    is_exact: bool,
    misses_calls: bool,
    is_estimated: bool,
    /// By measure.
    coverages: Vec<Option<Coverage>>,
    facts: Vec<(&'static str, String)>,
    warnings: Vec<String>,
}

pub fn of(
    view: &View,
    scope: &Scope,
    totals: &Totals,
    tracks: &Tracks,
    uncounted: &mut Uncounted,
) -> Summary {
    let (profile, counted) = (view.profile, &totals.counted);
    let facts = overview::facts(profile, totals);
    let mut warnings = overview::warnings(profile, totals);
    warnings.extend(totals.is_filtered.then(|| FILTERED.into()));
    let chosen = (0..).zip(&profile.functions).filter(|(_, function)| counted.has(function));
    let coverages = totals.measures.iter().map(|measure| uncounted.coverage(profile, measure));
    Summary {
        group: scope.group,
        name: printable(&scope.name),
        label: printable(&scope.label),
        tracks: scope.threads.iter().map(|&id| tracks.of(id)).collect(),
        counted_modules: counted.modules.iter().map(|id| id.0).collect(),
        counted_only: (!counted.patterns.is_empty()).then(|| chosen.map(|(id, _)| id).collect()),
        is_exact: totals.is_exact(profile),
        misses_calls: totals.misses_calls(profile),
        is_estimated: totals.is_estimated,
        coverages: coverages.collect(),
        facts: facts.into_iter().map(|(heading, text)| (heading, printable(&text))).collect(),
        warnings: warnings.iter().map(|warning| printable(warning)).collect(),
    }
}
