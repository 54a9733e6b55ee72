//! The measures and the regions that the page adds up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Serialize;

use super::series::Series;
use super::tracks::Tracks;
use crate::analysis::{HIDDEN, MeasureTotals, Totals, regions};
use crate::profile::{FunctionId, Profile, printable};
use crate::report::View;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measure {
    name: String,
    noun: String,
    unit: String,
    unit_word: String,
    /// Whether any of the page's threads has counted it.
    is_counted: bool,
}

/// All of the profile's, so that they keep their ids.
pub fn measures(profile: &Profile, totals: &Totals) -> Vec<Measure> {
    let describe = |counted: &MeasureTotals| {
        let measure = &profile[counted.id];
        Measure {
            name: printable(&measure.name),
            noun: printable(&measure.noun()),
            unit: printable(&measure.unit),
            unit_word: printable(&measure.unit_word()),
            is_counted: counted.total.is_some(),
        }
    };
    totals.measures.iter().map(describe).collect()
}

/// How far a scope has counted a measure.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    is_exact: bool,
    /// An index into [`Uncounted`].
    uncounted: usize,
}

/// Lists of the functions that have no amount. Most scopes share theirs.
#[derive(Default)]
pub struct Uncounted(pub IndexSet<Vec<u32>>);

impl Uncounted {
    /// `None` if the measure was not counted at all.
    pub fn coverage(&mut self, profile: &Profile, measure: &MeasureTotals) -> Option<Coverage> {
        measure.total?;
        let ids = (0..profile.functions.len()).map(FunctionId::at);
        let without = ids.filter(|&id| !measure.covers(profile, &profile[id]));
        let (uncounted, _) = self.0.insert_full(without.map(|id| id.0).collect());
        Some(Coverage { is_exact: measure.is_exact, uncounted })
    }
}

#[derive(Serialize)]
pub struct Amounts {
    track: u32,
    /// -1 outside all regions.
    region: i64,
    measure: u32,
    /// Its keys are blocks.
    blocks: Series,
}

pub fn amounts(view: &View, tracks: &Tracks) -> Vec<Amounts> {
    let mut sums = BTreeMap::<_, Series>::new();
    for row in view.selection.amounts(view.profile) {
        let region = row.region.map_or(-1, |id| id.0.into());
        let sum = sums.entry((tracks.of(row.thread), region, row.measure.0)).or_default();
        for (block, amount) in row.iter() {
            sum.add(block.0.into(), amount);
        }
    }
    let mut rows = Vec::new();
    for ((track, region, measure), mut blocks) in sums {
        blocks.tidy(1);
        rows.push(Amounts { track, region, measure, blocks });
    }
    rows
}

/// An entry of the menu of regions.
#[derive(Serialize)]
pub struct Region {
    name: String,
    /// The ids of the profile's regions that have this name, or are inside one that has.
    members: Vec<u32>,
    /// The functions that open it.
    openers: Vec<u32>,
}

/// At most `room` regions, the costliest first. Also returns how many were left out.
pub fn regions(view: &View, totals: &Totals, room: usize) -> (Vec<Region>, usize) {
    let profile = view.profile;
    let mut all = regions::totals(profile, &view.selection, totals);
    all.sort_by_cached_key(|region| Reverse((region.amounts.clone(), region.calls)));
    let has_hidden = profile.functions.iter().any(|function| function.name == HIDDEN);
    let mut rows = Vec::new();
    for region in all.iter().take(room) {
        let regions::Extent { members, openers } = regions::extent(profile, &region.name);
        // `--hide` takes a function off every stack, and then nothing says which time was its region's.
        let is_called = |&id| profile.arcs.iter().any(|arc| profile[arc.callee].function == id);
        if has_hidden && !openers.iter().any(is_called) {
            continue;
        }
        rows.push(Region {
            name: printable(&region.name),
            members: members.iter().map(|id| id.0).collect(),
            openers: openers.iter().map(|id| id.0).collect(),
        });
    }
    let left_out = all.len() - rows.len();
    (rows, left_out)
}
