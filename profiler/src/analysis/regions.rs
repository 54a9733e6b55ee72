//! The regions of `record --region`: their totals, and cutting a profile down to some of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::measures::sum_of;
use super::{Selection, Totals, names};
use crate::profile::{Choice, Function, FunctionId, Profile, Region, RegionId};

/// All that was counted in the regions of one name, and in those inside them.
pub struct RegionTotals {
    /// As another build would have it.
    pub name: String,
    pub calls: Option<u64>,
    /// By measure.
    pub amounts: Vec<Option<u64>>,
}

/// By region: its own name and those of the regions around it, each once.
pub(super) fn names_around(profile: &Profile) -> Vec<BTreeSet<String>> {
    let mut all: Vec<BTreeSet<String>> = Vec::with_capacity(profile.regions.len());
    for region in &profile.regions {
        let mut names = region.outer.map(|outer| all[outer.index()].clone()).unwrap_or_default();
        names.insert(names::lasting(region.name()));
        all.push(names);
    }
    all
}

/// The regions in which the selection has counted something, in the order of their names.
pub fn totals(profile: &Profile, selection: &Selection, whole: &Totals) -> Vec<RegionTotals> {
    #[derive(Clone)]
    struct Sums {
        calls: u64,
        amounts: Vec<u64>,
    }
    let nothing = Sums { calls: 0, amounts: vec![0; profile.measures.len()] };
    let names = names_around(profile);
    let around = |region: Option<RegionId>| region.into_iter().flat_map(|id| &names[id.index()]);
    let mut sums = BTreeMap::<&String, Sums>::new();
    for arc in selection.arcs(profile) {
        for name in around(arc.region) {
            sums.entry(name).or_insert_with(|| nothing.clone()).calls += arc.count;
        }
    }
    for row in selection.amounts(profile).filter(|row| row.region.is_some()) {
        let sum = sum_of(profile, row);
        for name in around(row.region) {
            sums.entry(name).or_insert_with(|| nothing.clone()).amounts[row.measure.index()] += sum;
        }
    }
    let rows = sums.into_iter().map(|(name, sums)| {
        let amounts = whole.measures.iter().zip(sums.amounts);
        RegionTotals {
            name: name.clone(),
            calls: whole.calls.map(|_| sums.calls),
            amounts: amounts.map(|(measure, sum)| measure.total.map(|_| sum)).collect(),
        }
    });
    rows.collect()
}

/// Cuts profiles down to the regions that some patterns name.
pub struct RegionFilter {
    patterns: Vec<String>,
    /// By pattern.
    has_matched: Vec<bool>,
    /// The names of all the regions that it has met.
    seen: BTreeSet<String>,
}

/// A pattern names a region by its function, or by being the one that it was recorded with.
pub(super) fn matching(pattern: &String, regions: &[Region]) -> Vec<bool> {
    let choice = Choice::new(std::slice::from_ref(pattern));
    let is_named = |region: &Region| {
        region.pattern == *pattern || choice.has_function(region.name(), region.name())
    };
    regions.iter().map(is_named).collect()
}

/// By function, whether it opens one of these regions.
fn openers(profile: &Profile, regions: &[&Region]) -> Vec<bool> {
    let names = BTreeSet::from_iter(regions.iter().map(|region| &*region.function));
    let nameless = regions.iter().filter(|region| region.function.is_empty());
    let choice = Choice::new(&Vec::from_iter(nameless.map(|region| region.pattern.clone())));
    let opens = |function: &Function| {
        !function.inlined
            && (function.names().any(|(_, name)| names.contains(name))
                || choice.has_any_name(function))
    };
    profile.functions.iter().map(opens).collect()
}

/// What belongs to the regions of one name.
pub struct Extent {
    /// Those regions, and the ones inside them.
    pub members: Vec<RegionId>,
    /// The functions that open them.
    pub openers: Vec<FunctionId>,
}

/// `name` is that of a row of [`totals`].
pub fn extent(profile: &Profile, name: &str) -> Extent {
    let around = names_around(profile);
    let members = (0..around.len()).filter(|&at| around[at].contains(name));
    let named = profile.regions.iter().filter(|region| names::lasting(region.name()) == name);
    let opens = openers(profile, &Vec::from_iter(named));
    Extent {
        members: members.map(RegionId::at).collect(),
        openers: (0..opens.len()).filter(|&at| opens[at]).map(FunctionId::at).collect(),
    }
}

impl RegionFilter {
    /// With no patterns, it lets everything pass.
    pub fn new(patterns: &[String]) -> RegionFilter {
        let has_matched = vec![false; patterns.len()];
        RegionFilter { patterns: patterns.into(), has_matched, seen: BTreeSet::new() }
    }

    /// Keeps the counts that were made in the regions, and the stacks that pass through their functions.
    pub fn pass(&mut self, mut profile: Profile) -> Result<Profile> {
        if self.patterns.is_empty() {
            return Ok(profile);
        }
        for run in &profile.runs {
            ensure!(
                !run.regions.is_empty(),
                "the recording of {} has no regions\n  Record it with --region. For time alone, \
                 --focus needs none.",
                run.command.join(" ")
            );
        }
        self.seen.extend(profile.regions.iter().map(|region| region.name().to_owned()));
        let mut is_named = vec![false; profile.regions.len()];
        for (pattern, has_matched) in self.patterns.iter().zip(&mut self.has_matched) {
            for (is_named, matches) in is_named.iter_mut().zip(matching(pattern, &profile.regions))
            {
                *is_named |= matches;
                *has_matched |= matches;
            }
        }
        let ids = (0..is_named.len()).map(RegionId::at);
        let is_inside = |id| profile.regions_around(Some(id)).any(|id| is_named[id.index()]);
        let inside = Vec::from_iter(ids.clone().map(is_inside));
        let named = Vec::from_iter(ids.filter(|id| is_named[id.index()]).map(|id| &profile[id]));
        let opens = openers(&profile, &named);

        let is_kept = |region: Option<RegionId>| region.is_some_and(|id| inside[id.index()]);
        // A region around these would have only a part of its counts.
        for region in &mut profile.regions {
            region.outer = region.outer.filter(|outer| inside[outer.index()]);
        }
        profile.arcs.retain(|arc| is_kept(arc.region));
        profile.amounts.retain(|row| is_kept(row.region));
        Selection::keep_stacks(&mut profile, |id| opens[id.index()]);
        let mut notes = vec![format!(
            "Only the region {} is here: the counts made in it, and the time with it on the stack.",
            self.patterns.join(" or ")
        )];
        if !is_named.contains(&true) {
            notes.push(
                "Some of these runs did not enter the region, or did not keep it apart.".into(),
            );
        }
        if !profile.timings.is_empty() {
            (profile.timings, profile.slow_calls) = Default::default();
            notes.push("Latencies are not kept by region, so none are shown.".into());
        }
        profile.add_notes(&notes);
        Ok(profile)
    }

    /// Fails if a pattern has named no region in any profile.
    pub fn finish(self) -> Result<()> {
        const LISTED: usize = 20;
        let others = match Vec::from_iter(self.seen.into_iter().take(LISTED)).join(", ") {
            none if none.is_empty() => "No function of `record --region` was called.".into(),
            names => format!("The regions are {names}."),
        };
        for (pattern, has_matched) in self.patterns.iter().zip(self.has_matched) {
            ensure!(has_matched, "no region {pattern} was entered\n  {others}");
        }
        Ok(())
    }
}
