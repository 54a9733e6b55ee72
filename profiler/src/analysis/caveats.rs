//! What a reader must know about a sum of several recordings.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Totals;
use crate::profile::{INSTRUCTIONS, Process, Profile, RunId};

pub const DISTORTED: &str = "Counting instructions slows some code more than other code, so these \
                             times are distorted. For time, record without --instructions.";

/// The daemon's intervals follow each other to within far less than this.
const LEAST_OVERLAP_NS: u64 = 10_000_000;

/// Notices a recording, or a window of one, that comes a second time. It has the end of each run, by its host
/// and first pid and then by its start.
#[derive(Default)]
pub struct Repeats(BTreeMap<(u64, u64), u64>);

impl Repeats {
    /// Whether any of these processes was in an earlier run at the same time.
    pub fn among<'a>(
        &mut self,
        profile: &Profile,
        processes: impl IntoIterator<Item = &'a Process>,
    ) -> bool {
        let (mut seen_runs, mut found) = (FxHashSet::default(), false);
        for process in processes {
            // A gmon file does not say when or by which process it was written.
            let run = &profile[process.run];
            if !run.estimated && seen_runs.insert(process.run) {
                let who = FxBuildHasher.hash_one((&run.host, process.pid));
                let start = run.started_unix_ns;
                let end = run.started_unix_ns.saturating_add(run.wall_ns);
                let latest =
                    self.0.range((who, 0)..(who, end.saturating_sub(LEAST_OVERLAP_NS))).next_back();
                found |= latest
                    .is_some_and(|(_, &until)| until.saturating_sub(LEAST_OVERLAP_NS) > start);
                found |= self.0.insert((who, start), end).is_some();
            }
        }
        found
    }
}

impl Totals {
    /// Whether its runs did not all time the same functions.
    pub fn is_timed_unevenly(&self, profile: &Profile) -> bool {
        let timed = |&id: &RunId| BTreeSet::from_iter(&profile[id].timed);
        self.runs.windows(2).any(|pair| timed(&pair[0]) != timed(&pair[1]))
    }

    pub(super) fn add_caveats(&mut self, profile: &Profile, processes: &[&Process]) {
        if self.counted.is_uneven {
            self.notes.push(
                "Some of these runs did not count calls that others did. Times cover every run, \
                 and calls only those that counted them."
                    .into(),
            );
        }
        if self.samples > 0 && profile.measure_named(INSTRUCTIONS).is_some() {
            self.notes.push(DISTORTED.into());
        }
        let lost = self.runs.iter().any(|&id| profile[id].amounts_missing);
        if let Some(measure) = self.main_measure().filter(|measure| !measure.is_exact && !lost) {
            self.notes.push(format!(
                "Some of these runs or processes did not count {} that others did.",
                profile[measure.id].noun()
            ));
        }
        let without = self.runs.iter().filter(|&&id| !profile[id].has_waits).count();
        if self.waited.is_some() && without > 0 {
            self.notes.push(format!(
                "Waits were not measured in {without} of these {} runs. CPU time covers every run, \
                 and waiting only the others.",
                self.runs.len()
            ));
        }
        if self.is_timed_unevenly(profile) {
            self.notes.push(
                "These runs did not all time the same functions. A latency covers only the runs \
                 that measured it."
                    .into(),
            );
        }
        if Repeats::default().among(profile, processes.iter().copied()) {
            self.notes.push("One recording is in this sum more than once.".into());
        }
        let mut builds = BTreeMap::<_, BTreeSet<_>>::default();
        for &id in
            processes.iter().flat_map(|process| process.executables.iter().chain(&process.counted))
        {
            if profile[id].instrumented {
                builds.entry(profile[id].name()).or_default().insert(id);
            }
        }
        for (name, builds) in builds.into_iter().filter(|(_, builds)| builds.len() > 1) {
            let count = builds.len();
            self.notes.push(format!(
                "{count} different builds of {name} ran. Their functions are listed apart."
            ));
        }
    }
}
