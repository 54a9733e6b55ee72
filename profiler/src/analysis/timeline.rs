//! One line of time for all the runs of a selection, and what happened along it.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Selection, functions_at, slices};
use crate::profile::{FunctionId, Profile, Run, RunId, Stack};

/// Where runs together have more slices than this, several are joined into one.
const MOST_SLICES: u64 = 256;

/// Runs may differ in their starts and in the lengths of their slices. The line's own slices are at
/// least as long as any of theirs, and each of theirs goes whole to the one that holds its middle.
pub struct Timeline {
    /// In nanoseconds from [`Selection::origin_unix_ns`]. Where no run was going on, there is a gap.
    pub slices: Vec<Range<u64>>,
    /// The length of a slice that no run begins or ends in.
    pub slice_ns: u64,
    /// The place in `slices` of each of a run's own.
    places: FxHashMap<RunId, Vec<u32>>,
}

/// What happened in one slice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub calls: u64,
}

/// The parts of a grid of this step that the spans cover, unless there are more than `most`.
fn cover(spans: &[Range<u64>], step: u64, most: u64) -> Option<BTreeMap<u64, Range<u64>>> {
    let mut cells = BTreeMap::<u64, Range<u64>>::new();
    for span in spans {
        for cell in span.start / step..span.end.div_ceil(step) {
            let part = span.start.max(cell * step)..span.end.min((cell + 1).saturating_mul(step));
            let known = cells.entry(cell).or_insert(part.clone());
            *known = known.start.min(part.start)..known.end.max(part.end);
            if cells.len() as u64 > most {
                return None;
            }
        }
    }
    Some(cells)
}

impl Selection {
    /// The moment from which times count: the start of the earliest run, whichever threads are
    /// chosen, and before any window was cut.
    pub fn origin_unix_ns(&self, profile: &Profile) -> u64 {
        let earliest = || profile.runs.iter().map(|run| run.started_unix_ns).min().unwrap_or(0);
        self.window.as_ref().map_or_else(earliest, |window| window.origin_unix_ns)
    }
}

impl Timeline {
    /// `None` unless every run of the selection has a timeline.
    pub fn of(profile: &Profile, selection: &Selection) -> Option<Timeline> {
        let ids = selection.runs(profile);
        let runs = ids.iter().map(|&id| &profile[id]);
        if runs.clone().any(|run| run.slice_ns == 0) {
            return None;
        }
        let origin_unix_ns = selection.origin_unix_ns(profile);
        let start = |run: &Run| run.started_unix_ns.saturating_sub(origin_unix_ns);
        let span = |run: &Run| start(run)..start(run) + run.wall_ns.max(1);
        let spans = Vec::from_iter(runs.clone().map(span));
        let most = MOST_SLICES.max(runs.clone().map(Run::slices).max()?);
        let longest = runs.map(|run| run.slice_ns).max()?;
        let mut steps = std::iter::successors(Some(longest), |step| step.checked_mul(2));
        let (step, cells) = steps.find_map(|step| Some((step, cover(&spans, step, most)?)))?;

        let numbers = Vec::from_iter(cells.keys().copied());
        let places = |run: &Run| {
            let place = |slice| {
                let bounds = slices::bounds(run, slice);
                let cell = (start(run) + bounds.start.midpoint(bounds.end)) / step;
                numbers.partition_point(|&number| number < cell) as u32
            };
            (0..run.slices()).map(place).collect()
        };
        Some(Timeline {
            slice_ns: step,
            places: ids.iter().map(|&id| (id, places(&profile[id]))).collect(),
            slices: cells.into_values().collect(),
        })
    }

    /// The place in [`Timeline::slices`] of each slice of one of its runs.
    pub fn places(&self, run: RunId) -> &[u32] {
        &self.places[&run]
    }

    /// By slice, for the selection that it was made of or for any part of that, such as a thread
    /// from [`Selection::split`]. The slices add up to that selection's totals.
    pub fn activity(&self, profile: &Profile, selection: &Selection) -> Vec<Activity> {
        let mut all = vec![Activity::default(); self.slices.len()];
        let places = |thread| self.places(profile.run_of(thread));
        slices::cpu(profile, selection, |thread, slice, nanoseconds| {
            all[places(thread)[slice as usize] as usize].cpu_ns += nanoseconds;
        });
        for (&id, places) in self.places.iter().filter(|_| selection.chosen.is_none()) {
            for (slice, nanoseconds) in slices::evenly(&profile[id], profile[id].other_cpu_ns) {
                all[places[slice as usize] as usize].cpu_ns += nanoseconds;
            }
        }
        for arc in selection.arcs(profile) {
            let places = places(arc.thread);
            for (slice, calls) in arc.slices.iter() {
                all[places[slice as usize] as usize].calls += calls;
            }
        }
        for (_, wait, _) in selection.waits(profile) {
            let places = places(wait.thread);
            for (slice, nanoseconds) in wait.slices.iter() {
                all[places[slice as usize] as usize].wait_ns += nanoseconds;
            }
        }
        all
    }

    /// Shares the seconds of a stack or a wait among the slices that it was in.
    pub fn spread(
        &self,
        profile: &Profile,
        stack: &Stack,
        seconds: f64,
    ) -> impl Iterator<Item = (usize, f64)> {
        let places = self.places(profile.run_of(stack.thread));
        let each = seconds / stack.slices.iter().map(|(_, amount)| amount).sum::<u64>() as f64;
        let amounts = stack.slices.iter();
        amounts.map(move |(slice, amount)| (places[slice as usize] as usize, each * amount as f64))
    }

    /// For each of these functions, its total seconds in each slice, by the selection's metric.
    pub fn functions(
        &self,
        profile: &Profile,
        selection: &Selection,
        inlines: bool,
        wanted: &[FunctionId],
    ) -> Vec<Vec<f64>> {
        let rows = FxHashMap::from_iter(wanted.iter().copied().zip(0_usize..));
        let mut all = vec![vec![0.0; self.slices.len()]; wanted.len()];
        let (mut last_stack, mut amounts) = (vec![None; wanted.len()], Vec::new());
        for (index, stack, seconds) in
            selection.stacks(profile).filter(|(_, stack, _)| !stack.kind.overhead)
        {
            amounts.clear();
            amounts.extend(self.spread(profile, stack, seconds));
            let path = profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines));
            for &row in path.filter_map(|id| rows.get(&id)) {
                if last_stack[row].replace(index) != Some(index) {
                    amounts.iter().for_each(|&(place, seconds)| all[row][place] += seconds);
                }
            }
        }
        all
    }
}
