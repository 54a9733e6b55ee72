//! The checks for CI. One that can't be trusted is an error, so that it never passes by chance.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::{Change, Comparison, MeasureChange, Scope, Side};
use crate::analysis::regions::matching;
use crate::analysis::{MeasureTotals, lasting_name};
use crate::profile::{INSTRUCTIONS, Run, describe_failures};

const SIDES: [&str; 2] = ["old", "new"];
/// How many names a sentence lists.
const LISTED: usize = 10;
/// A warning tells of uncounted code that has this share of the samples.
const NOTABLE_SHARE: f64 = 0.01;
/// And this much time, since in a short run most samples fall in the loader.
const NOTABLE_SECONDS: f64 = 0.02;

/// The outcome of `--fail-on-calls`.
pub struct CallCheck<'a> {
    pub percent: f64,
    /// The greatest growth first.
    pub grown: Vec<&'a Change>,
}

/// The outcome of `--fail-on-instructions`.
pub struct InstructionCheck<'a> {
    pub percent: f64,
    /// The total and the regions that grew too much.
    pub grown: Vec<&'a Scope>,
    /// What the check has left out, and what else may have changed the counts.
    pub warnings: Vec<String>,
}

/// The checks that were asked for.
#[derive(Default)]
pub struct Checks<'a> {
    pub calls: Option<CallCheck<'a>>,
    pub instructions: Option<InstructionCheck<'a>>,
}

impl Checks<'_> {
    pub fn have_failed(&self) -> bool {
        self.calls.as_ref().is_some_and(|check| !check.grown.is_empty())
            || self.instructions.as_ref().is_some_and(|check| !check.grown.is_empty())
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(names);
    match names.split_at_checked(LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

impl Side {
    fn runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.totals.runs.iter().map(|&id| &self.profile[id])
    }

    /// Fails unless it has exact counts of runs that have ended.
    fn instructions(&self, name: &str) -> Result<&MeasureTotals> {
        ensure!(
            self.window.is_none(),
            "they are not kept by time, so --from and --to cannot choose some\n  \
             `record --region` keeps a part of a run apart."
        );
        ensure!(
            !self.totals.is_focused,
            "--focus needs stacks, and counts have none\n  Record with --region, and give --region here."
        );
        let totals = self.measure_named(INSTRUCTIONS).with_context(|| {
            format!("the {name} profile has no count of them\n  Record it with --instructions.")
        })?;
        ensure!(
            totals.is_exact,
            "the {name} profile did not count them all\n  `arcprof report` on it says why."
        );
        ensure!(
            self.runs().all(|run| run.exit_status.is_some()),
            "the {name} profile was written before its command had ended\n  Record a whole run."
        );
        Ok(totals)
    }

    /// The functions that were called or sampled in a file that was counted, and yet have no count.
    fn uncounted_functions(&self, totals: &MeasureTotals) -> BTreeSet<&str> {
        let modules = BTreeSet::from_iter(totals.modules());
        let mut names = BTreeSet::new();
        for row in &self.totals.functions {
            let function = &self.profile[row.id];
            let has_run = row.calls > Some(0) || row.self_samples > 0;
            if has_run
                && modules.contains(&function.module)
                && !totals.covers(&self.profile, function)
            {
                names.insert(&*function.name);
            }
        }
        names
    }
}

impl Comparison {
    /// `allowed` is how many calls any function may gain.
    pub fn check_calls(&self, percent: f64, allowed: u64) -> Result<CallCheck<'_>> {
        for (side, name) in self.sides.iter().zip(SIDES) {
            ensure!(
                side.totals.calls.is_some() && !side.totals.misses_calls(&side.profile),
                "cannot check calls: the {name} profile did not count them all\n  \
                 `arcprof report` on it says why."
            );
        }
        ensure!(
            self.calls().change().is_some(),
            "cannot check calls: none of these functions has a count"
        );
        let has_grown = |change: &&Change| {
            change.calls.exceeds(percent) && change.calls.change() > Some(allowed.into())
        };
        let mut grown = Vec::from_iter(self.functions.iter().filter(has_grown));
        grown.sort_by_key(|change| Reverse(change.calls.change()));
        Ok(CallCheck { percent, grown })
    }

    pub fn check_instructions(&self, percent: f64) -> Result<InstructionCheck<'_>> {
        let (change, totals) =
            self.comparable_instructions().context("cannot check instructions")?;
        let grown = change.scopes().filter(|scope| scope.counts.exceeds(percent)).collect();
        let mut warnings = self.differences_in_conditions();
        warnings.extend(self.omissions(change, totals));
        Ok(InstructionCheck { percent, grown, warnings })
    }

    /// Fails wherever fewer instructions need not mean that the same work has become cheaper.
    fn comparable_instructions(&self) -> Result<(&MeasureChange, [&MeasureTotals; 2])> {
        let [old, new] = &self.sides;
        let totals = [old.instructions("old")?, new.instructions("new")?];
        let change = self.measures.iter().find(|change| change.measure.name == INSTRUCTIONS);
        let change = change.context("the two profiles have them in different units")?;

        let [old_runs, new_runs] = [old, new].map(|side| side.totals.runs.len());
        ensure!(
            old_runs == new_runs,
            "the old side has {old_runs} runs and the new has {new_runs}\n  Give each the same number."
        );
        let [old_endings, new_endings] = [old, new].map(|side| {
            let mut endings = Vec::from_iter(side.runs().map(Run::failure));
            endings.sort();
            endings
        });
        if old_endings != new_endings {
            let [old, new] = [old, new]
                .map(|side| describe_failures(side.runs()).unwrap_or("It succeeded.".into()));
            bail!(
                "the commands ended differently, so they did different work\n  Old: {old}\n  New: {new}"
            );
        }
        ensure!(
            change.half_counted.is_empty(),
            "only one profile counted those of {}\n  Record both with the same options, or narrow the \
             check with --module or --function.",
            listed(change.half_counted.iter().map(String::as_str))
        );
        let gone = change.regions.iter().filter(|scope| scope.counts.0[1].is_none());
        let gone = Vec::from_iter(gone.filter_map(|scope| scope.region.as_deref()));
        ensure!(
            gone.is_empty(),
            "the new profile has no region {}\n  Its function may have been renamed or inlined. If it is \
             meant to be gone, choose the others with --region.",
            listed(gone)
        );
        ensure!(
            !change.regions.is_empty()
                || new.runs().all(|run| run.regions.is_empty())
                || new.selection.chosen.is_some(),
            "no function of --region was entered\n  It may have been renamed or inlined."
        );
        ensure!(
            !change.whole.counts.0.contains(&Some(0)),
            "in one of the profiles, none were counted in these functions"
        );
        Ok((change, totals))
    }

    /// A sentence for each circumstance that changes the amounts of the same work, and is not the same in all runs.
    pub fn differences_in_conditions(&self) -> Vec<String> {
        let mut values = BTreeMap::<&str, [BTreeSet<&str>; 2]>::new();
        for (at, side) in self.sides.iter().enumerate() {
            for condition in side.runs().flat_map(|run| &run.conditions) {
                values.entry(&condition.name).or_default()[at].insert(&condition.value);
            }
        }
        let mut sentences = Vec::new();
        for (name, [old, new]) in values {
            if old != new && !old.is_empty() && !new.is_empty() {
                let [old, new] = [old, new].map(listed);
                sentences.push(format!(
                    "The runs differ in {name}, which can change the counts: the old has {old}, and the new {new}."
                ));
            }
        }
        sentences
    }

    /// A sentence for each part of the work that the check does not see, or sees in only one profile.
    fn omissions(&self, change: &MeasureChange, totals: [&MeasureTotals; 2]) -> Vec<String> {
        let mut sentences = Vec::new();
        let added = change.regions.iter().filter(|scope| scope.counts.0[0].is_none());
        if let added @ [_, ..] =
            &Vec::from_iter(added.filter_map(|scope| scope.region.as_deref()))[..]
        {
            let added = listed(added.iter().copied());
            sentences.push(format!(
                "The old profile has no region {added}, so that is not checked by itself."
            ));
        }
        let [_, new] = &self.sides;
        let patterns = BTreeSet::from_iter(new.runs().flat_map(|run| &run.regions));
        for pattern in patterns {
            if !matching(pattern, &new.profile.regions).contains(&true) {
                sentences.push(format!("No function of --region {pattern} was entered."));
            }
        }
        let libraries = [0, 1].map(|at| self.sides[at].counted_libraries(totals[at]));
        let mut uncounted = BTreeSet::new();
        for (at, name) in SIDES.into_iter().enumerate() {
            let side = &self.sides[at];
            let alone = &libraries[at] - &libraries[1 - at];
            if !alone.is_empty() {
                sentences.push(format!("Only the {name} profile has counts in {}.", listed(alone)));
            }
            let share = totals[at].uncounted_seconds / side.totals.function_cost();
            if share >= NOTABLE_SHARE && totals[at].uncounted_seconds >= NOTABLE_SECONDS {
                sentences.push(format!(
                    "{:.1}% of the {name} profile's samples fell in code whose instructions were not counted.",
                    100.0 * share
                ));
            }
            uncounted.extend(side.uncounted_functions(totals[at]));
        }
        let chosen = BTreeSet::from_iter(self.functions.iter().map(|change| &*change.name));
        uncounted.retain(|name| chosen.contains(&*lasting_name(name)));
        if !uncounted.is_empty() {
            sentences.push(format!(
                "The check leaves out {}, which ran and had no count.",
                listed(uncounted)
            ));
        }
        sentences
    }
}
