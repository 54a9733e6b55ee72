//! The stacks, calls and timings that the page adds up, by track and by slice of time.
//!
//! The rows of all runs are joined, so a daemon's folder costs little more than one of its files.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Serialize, Serializer};

use super::series::Series;
use super::tracks::Tracks;
use crate::analysis::timeline::Timeline;
use crate::analysis::{Totals, slices};
use crate::profile::{self, FunctionId, RunId, Stack, ThreadId, printable};
use crate::report::View;

type Map<K, V> = IndexMap<K, V, FxBuildHasher>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Cpu,
    Overhead,
    Blocked,
    Preempted,
}

#[derive(PartialEq, Eq, Hash)]
struct StackKey {
    track: u32,
    frame: u32,
    kind: Kind,
    is_truncated: bool,
    /// An index into [`Measurements::inherited`].
    inherited: usize,
    is_system: bool,
}

#[derive(Default)]
struct StackSums {
    nanoseconds: Series,
    samples: Series,
}

#[derive(PartialEq, Eq, Hash)]
struct ArcKey {
    track: u32,
    site: u32,
    entry: u32,
    /// -1 outside all regions.
    region: i64,
}

#[derive(Serialize)]
struct Timing {
    track: u32,
    id: u32,
    slice: u64,
    /// Calls by their nanoseconds.
    durations: Series,
}

#[derive(Serialize)]
struct SlowCall {
    track: u32,
    id: u32,
    thread: String,
    tid: u32,
    start: f64,
    seconds: f64,
    slice: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurements {
    /// In seconds from the start. Without a timeline there are none, and every key is 0.
    #[serde(skip)]
    pub slices: Vec<(f64, f64)>,
    /// By track, as the kernel accounted it.
    cpu: Vec<Series>,
    /// The CPU time that no thread is known to have used.
    other_cpu: Series,
    #[serde(serialize_with = "stack_rows")]
    stacks: Map<StackKey, StackSums>,
    /// Lists of the functions on a stack that its process never called, since its parent did.
    inherited: Vec<BTreeSet<u32>>,
    #[serde(serialize_with = "arc_rows")]
    arcs: Map<ArcKey, Series>,
    timings: Vec<Timing>,
    /// The slowest first.
    slow_calls: Vec<SlowCall>,
}

/// Each row is a list, since there may be millions. `data.js` names their parts.
fn stack_rows<S: Serializer>(rows: &Map<StackKey, StackSums>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(rows.iter().map(|(key, StackSums { nanoseconds, samples })| {
        let StackKey { track, frame, kind, is_truncated, inherited, is_system } = key;
        (track, frame, kind, is_truncated, nanoseconds, samples, inherited, is_system)
    }))
}

fn arc_rows<S: Serializer>(rows: &Map<ArcKey, Series>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(
        rows.iter().map(|(key, calls)| (key.track, key.site, key.entry, calls, key.region)),
    )
}

/// Finds the page's slice for each slice of a run.
struct Axis<'a> {
    view: &'a View<'a>,
    timeline: Option<Timeline>,
}

impl Axis<'_> {
    fn place(&self, run: RunId, slice: u64) -> u64 {
        self.timeline.as_ref().map_or(0, |timeline| timeline.places(run)[slice as usize].into())
    }

    /// Adds a row's amounts by slice, or else its total.
    fn add(&self, to: &mut Series, thread: ThreadId, total: u64, by_slice: &profile::Series) {
        let run = self.view.profile.run_of(thread);
        if self.timeline.is_none() {
            return to.add(0, total);
        }
        for (slice, amount) in by_slice.iter() {
            to.add(self.place(run, slice), amount);
        }
    }

    fn add_time(&self, to: &mut Series, stack: &Stack, seconds: f64) {
        let nanoseconds = |seconds: f64| (seconds * 1e9).round() as u64;
        let Some(timeline) = &self.timeline else { return to.add(0, nanoseconds(seconds)) };
        for (place, seconds) in timeline.spread(self.view.profile, stack, seconds) {
            to.add(place as u64, nanoseconds(seconds));
        }
    }
}

impl Measurements {
    /// Neighbouring slices are joined until the series have no more than `room` entries in all.
    pub fn of(view: &View, totals: &Totals, tracks: &Tracks, room: usize) -> Measurements {
        let axis = Axis { view, timeline: Timeline::of(view.profile, &view.selection) };
        let seconds = |slice: &Range<u64>| (slice.start as f64 / 1e9, slice.end as f64 / 1e9);
        let slices =
            axis.timeline.iter().flat_map(|timeline| &timeline.slices).map(seconds).collect();
        let mut all = Measurements { slices, ..Measurements::default() };
        all.add_cpu(&axis, tracks);
        all.add_stacks(&axis, tracks, totals.process_count > 1 && !totals.is_estimated);
        all.add_timings(&axis, tracks);
        for arc in view.selection.arcs(view.profile) {
            let key = ArcKey {
                track: tracks.of(arc.thread),
                site: arc.caller.0,
                entry: arc.callee.0,
                region: arc.region.map_or(-1, |id| id.0.into()),
            };
            axis.add(all.arcs.entry(key).or_default(), arc.thread, arc.count, &arc.slices);
        }
        let mut entries = all.tidy(1);
        while entries > room && all.slices.len() >= 2 * super::FEWEST_SLICES {
            entries = all.tidy(2);
        }
        all
    }

    fn add_cpu(&mut self, axis: &Axis, tracks: &Tracks) {
        let View { profile, selection, .. } = axis.view;
        self.cpu.resize_with(tracks.rows.len(), Series::default);
        let mut add = |thread, place, ns| self.cpu[tracks.of(thread) as usize].add(place, ns);
        match axis.timeline {
            Some(_) => slices::cpu(profile, selection, |thread, slice, nanoseconds| {
                add(thread, axis.place(profile.run_of(thread), slice), nanoseconds);
            }),
            None => selection.threads(profile).for_each(|id| add(id, 0, profile[id].cpu_ns)),
        }
        for id in selection.runs(profile).into_iter().filter(|_| selection.chosen.is_none()) {
            let run = &profile[id];
            match axis.timeline {
                Some(_) => slices::evenly(run, run.other_cpu_ns)
                    .for_each(|(slice, ns)| self.other_cpu.add(axis.place(id, slice), ns)),
                None => self.other_cpu.add(0, run.other_cpu_ns),
            }
        }
    }

    /// A sample is worth what it is in the whole view, whichever of its threads the reader chooses.
    fn add_stacks(&mut self, axis: &Axis, tracks: &Tracks, may_inherit: bool) {
        let View { profile, selection, .. } = axis.view;
        let pid = |thread: ThreadId| profile[profile[thread].process].pid;
        let arcs = selection.arcs(profile).filter(|_| may_inherit);
        let called =
            FxHashSet::from_iter(arcs.map(|arc| (pid(arc.thread), profile[arc.callee].function)));
        let mut lists = IndexSet::<_, FxBuildHasher>::default();
        let mut key = |stack: &Stack, kind| {
            let path = profile.walk(stack.leaf).take_while(|_| may_inherit).map(|at| at.function);
            let is_inherited = |&id: &FunctionId| {
                profile[id].instrumented && !called.contains(&(pid(stack.thread), id))
            };
            let (inherited, _) =
                lists.insert_full(BTreeSet::from_iter(path.filter(is_inherited).map(|id| id.0)));
            StackKey {
                track: tracks.of(stack.thread),
                frame: stack.leaf.0,
                kind,
                is_truncated: stack.kind.truncated,
                inherited,
                is_system: stack.kind.system,
            }
        };
        for (_, stack, seconds) in selection.cpu_stacks(profile) {
            let kind = if stack.kind.overhead { Kind::Overhead } else { Kind::Cpu };
            let sums = self.stacks.entry(key(stack, kind)).or_default();
            axis.add_time(&mut sums.nanoseconds, stack, seconds);
            axis.add(&mut sums.samples, stack.thread, stack.samples, &stack.slices);
        }
        for (_, wait, _) in selection.waits(profile) {
            let kind = if wait.kind.preempted { Kind::Preempted } else { Kind::Blocked };
            let sums = self.stacks.entry(key(wait, kind)).or_default();
            axis.add(&mut sums.nanoseconds, wait.thread, wait.nanoseconds, &wait.slices);
        }
        self.inherited = lists.into_iter().collect();
    }

    fn add_timings(&mut self, axis: &Axis, tracks: &Tracks) {
        let View { profile, selection, .. } = axis.view;
        let mut timings = Map::<_, Series>::default();
        for timing in selection.timings(profile) {
            let slice = axis.place(profile.run_of(timing.thread), timing.slice.into());
            let key = (tracks.of(timing.thread), profile[timing.callee].function, slice);
            let durations = timings.entry(key).or_default();
            timing.durations.iter().for_each(|(length, calls)| durations.add(length, calls));
        }
        for ((track, id, slice), mut durations) in timings {
            durations.tidy(1);
            if selection.shows(id) {
                self.timings.push(Timing { track, id: id.0, slice, durations });
            }
        }

        let origin = selection.origin_unix_ns(profile);
        let mut calls = Vec::from_iter(selection.slow_calls(profile));
        calls.sort_by_key(|call| Reverse(call.duration_ns));
        self.slow_calls.extend(calls.into_iter().map(|call| {
            let (thread, id) = (&profile[call.thread], profile.run_of(call.thread));
            let run = &profile[id];
            let returned = (call.start_ns + call.duration_ns).checked_div(run.slice_ns);
            let offset = run.started_unix_ns.saturating_sub(origin);
            SlowCall {
                track: tracks.of(call.thread),
                id: profile[call.callee].function.0,
                thread: printable(&thread.name),
                tid: thread.tid,
                start: offset.saturating_add(call.start_ns) as f64 / 1e9,
                seconds: call.duration_ns as f64 / 1e9,
                slice: returned.map_or(0, |slice| axis.place(id, slice.min(run.slices() - 1))),
            }
        }));
    }

    /// Joins each `step` slices into one. Returns how many entries the series then have.
    fn tidy(&mut self, step: u64) -> usize {
        let joined = self.slices.chunks(step as usize).map(|all| (all[0].0, all[all.len() - 1].1));
        self.slices = joined.collect();
        self.timings.iter_mut().for_each(|timing| timing.slice /= step);
        self.slow_calls.iter_mut().for_each(|call| call.slice /= step);
        let stacks =
            self.stacks.values_mut().flat_map(|sums| [&mut sums.nanoseconds, &mut sums.samples]);
        let others = self.arcs.values_mut().chain(&mut self.cpu).chain([&mut self.other_cpu]);
        stacks.chain(others).map(|series| series.tidy(step)).sum()
    }
}
