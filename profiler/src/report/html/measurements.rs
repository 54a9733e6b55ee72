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

/// Track, frame, kind, whether it is truncated, an index into [`Measurements::inherited`], and whether it is system time.
type StackKey = (u32, u32, Kind, bool, usize, bool);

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
    /// That which no thread is known to have used.
    other_cpu: Series,
    /// Nanoseconds and samples.
    #[serde(serialize_with = "stack_rows")]
    stacks: Map<StackKey, (Series, Series)>,
    /// Lists of the functions on a stack that its process never called, since its parent did.
    inherited: Vec<BTreeSet<u32>>,
    /// By track, call site and entry.
    #[serde(serialize_with = "arc_rows")]
    arcs: Map<(u32, u32, u32), Series>,
    /// Track, function, slice, and calls by their nanoseconds.
    timings: Vec<(u32, u32, u64, Series)>,
    /// The slowest first.
    slow_calls: Vec<SlowCall>,
}

fn stack_rows<S: Serializer>(
    rows: &Map<StackKey, (Series, Series)>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(
        rows.iter().map(|(key, it)| (key.0, key.1, key.2, key.3, &it.0, &it.1, key.4, key.5)),
    )
}

fn arc_rows<S: Serializer>(rows: &Map<(u32, u32, u32), Series>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(rows.iter().map(|(key, calls)| (key.0, key.1, key.2, calls)))
}

/// Finds the page's slice for each slice of a run.
struct Axis<'a> {
    view: &'a View<'a>,
    timeline: Option<Timeline>,
}

impl Axis<'_> {
    fn place(&self, run: RunId, slice: u64) -> u64 {
        self.timeline.as_ref().map_or(0, |it| it.places(run)[slice as usize].into())
    }

    /// Adds a row's amounts by slice, or else its total.
    fn add(&self, to: &mut Series, thread: ThreadId, total: u64, by_slice: &profile::Series) {
        let run = self.view.profile.run_of(thread);
        match self.timeline {
            Some(_) => by_slice.iter().for_each(|it| to.add(self.place(run, it.0), it.1)),
            None => to.add(0, total),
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
        let seconds = |it: &Range<u64>| (it.start as f64 / 1e9, it.end as f64 / 1e9);
        let slices = axis.timeline.iter().flat_map(|it| &it.slices).map(seconds).collect();
        let mut all = Measurements { slices, ..Measurements::default() };
        all.add_cpu(&axis, tracks);
        all.add_stacks(&axis, tracks, totals.process_count > 1 && !totals.is_estimated);
        all.add_timings(&axis, tracks);
        for arc in view.selection.arcs(view.profile) {
            let key = (tracks.of(arc.thread), arc.caller.0, arc.callee.0);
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
            FxHashSet::from_iter(arcs.map(|it| (pid(it.thread), profile[it.callee].function)));
        let mut lists = IndexSet::<_, FxBuildHasher>::default();
        let mut key = |it: &Stack, kind| {
            let path = profile.walk(it.leaf).take_while(|_| may_inherit).map(|at| at.function);
            let is_inherited = |&id: &FunctionId| {
                profile[id].instrumented && !called.contains(&(pid(it.thread), id))
            };
            let (list, _) =
                lists.insert_full(BTreeSet::from_iter(path.filter(is_inherited).map(|id| id.0)));
            (tracks.of(it.thread), it.leaf.0, kind, it.kind.truncated, list, it.kind.system)
        };
        for (_, stack, seconds) in selection.cpu_stacks(profile) {
            let kind = if stack.kind.overhead { Kind::Overhead } else { Kind::Cpu };
            let (time, samples) = self.stacks.entry(key(stack, kind)).or_default();
            axis.add_time(time, stack, seconds);
            axis.add(samples, stack.thread, stack.samples, &stack.slices);
        }
        for (_, wait, _) in selection.waits(profile) {
            let kind = if wait.kind.preempted { Kind::Preempted } else { Kind::Blocked };
            let (time, _) = self.stacks.entry(key(wait, kind)).or_default();
            axis.add(time, wait.thread, wait.nanoseconds, &wait.slices);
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
            self.timings.extend(selection.shows(id).then_some((track, id.0, slice, durations)));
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
        let joined = self.slices.chunks(step as usize).map(|it| (it[0].0, it[it.len() - 1].1));
        self.slices = joined.collect();
        self.timings.iter_mut().for_each(|timing| timing.2 /= step);
        self.slow_calls.iter_mut().for_each(|call| call.slice /= step);
        let stacks = self.stacks.values_mut().flat_map(|(time, samples)| [time, samples]);
        let others = self.arcs.values_mut().chain(&mut self.cpu).chain([&mut self.other_cpu]);
        stacks.chain(others).map(|series| series.tidy(step)).sum()
    }
}
