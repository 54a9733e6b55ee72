//! How long the single calls of timed functions took.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::{Selection, slices};
use crate::profile::{FunctionId, Profile, SlowCall, ThreadId};

/// How many of a function's slowest calls are listed.
const SLOWEST: usize = 10;
/// A histogram's durations may be this far from the true ones.
const PRECISION: f64 = 0.02;

/// The number of calls by their duration in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram(pub BTreeMap<u64, u64>);

impl Histogram {
    pub fn add(&mut self, entries: impl IntoIterator<Item = (u64, u64)>) {
        for (nanoseconds, calls) in entries.into_iter().filter(|&(_, calls)| calls > 0) {
            let sum = self.0.entry(nanoseconds).or_default();
            *sum = sum.saturating_add(calls);
        }
    }

    pub fn calls(&self) -> u64 {
        self.0.values().fold(0, |sum, &calls| calls.saturating_add(sum))
    }

    /// The seconds of the fastest call that is no faster than `percent` of all. `None` without calls.
    pub fn percentile(&self, percent: u32) -> Option<f64> {
        let rank = (u128::from(self.calls()) * u128::from(percent)).div_ceil(100);
        let mut passed = 0;
        let (&nanoseconds, _) = self.0.iter().find(|&(_, &calls)| {
            passed += u128::from(calls);
            passed >= rank
        })?;
        Some(nanoseconds as f64 / 1e9)
    }

    pub fn mean(&self) -> Option<f64> {
        let all: f64 = self.0.iter().map(|(&ns, &calls)| ns as f64 / 1e9 * calls as f64).sum();
        (!self.0.is_empty()).then(|| all / self.calls() as f64)
    }
}

/// One of a function's slowest calls. Its times count from [`Selection::origin_unix_ns`].
#[derive(Clone, Debug, PartialEq)]
pub struct Slow {
    pub thread: ThreadId,
    /// `None` if it began before its run, or before the window that was cut.
    pub start_ns: Option<u64>,
    pub duration_ns: u64,
    /// The slices that it was in, if its run has a timeline.
    pub slices_ns: Option<Range<u64>>,
}

impl Slow {
    fn new(profile: &Profile, call: &SlowCall, origin_unix_ns: u64) -> Slow {
        let run = &profile[profile.run_of(call.thread)];
        let offset = run.started_unix_ns.saturating_sub(origin_unix_ns);
        let slice = |ns: u64| slices::bounds(run, (ns / run.slice_ns).min(run.slices() - 1));
        let (start, end) = (call.start_ns, call.start_ns + call.duration_ns);
        Slow {
            thread: call.thread,
            start_ns: (start > 0).then(|| offset.saturating_add(start)),
            duration_ns: call.duration_ns,
            slices_ns: (run.slice_ns > 0)
                .then(|| offset + slice(start).start..offset + slice(end).end),
        }
    }
}

/// The calls of one function that returned.
#[derive(Clone, Debug)]
pub struct Latency {
    pub id: FunctionId,
    pub histogram: Histogram,
    /// The slowest first.
    pub slowest: Vec<Slow>,
}

impl Latency {
    /// The timed functions that the selection shows, in the order of their ids.
    pub fn of(profile: &Profile, selection: &Selection) -> Vec<Latency> {
        let mut all = BTreeMap::new();
        for timing in selection.timings(profile) {
            let id = profile[timing.callee].function;
            let empty = || Latency { id, histogram: Histogram::default(), slowest: Vec::new() };
            all.entry(id).or_insert_with(empty).histogram.add(timing.durations.iter());
        }
        let mut calls = Vec::from_iter(selection.slow_calls(profile));
        calls.sort_by_key(|call| Reverse(call.duration_ns));
        let mut origin = None;
        for call in calls {
            let latency = all.get_mut(&profile[call.callee].function);
            if let Some(latency) = latency.filter(|latency| latency.slowest.len() < SLOWEST) {
                let origin = *origin.get_or_insert_with(|| selection.origin_unix_ns(profile));
                latency.slowest.push(Slow::new(profile, call, origin));
            }
        }
        all.into_values().filter(|latency| selection.shows(latency.id)).collect()
    }

    /// How many of the function's counted calls were not timed.
    pub fn untimed(&self, calls: Option<u64>) -> Option<u64> {
        calls.map(|calls| calls.saturating_sub(self.histogram.calls()))
    }

    /// The seconds of the longest call: exactly, if it is among the slowest that were kept.
    pub fn longest(&self) -> Option<f64> {
        let rounded = self.histogram.percentile(100)?;
        let exact = self.slowest.first().map(|call| call.duration_ns as f64 / 1e9);
        Some(
            exact.filter(|exact| (exact - rounded).abs() <= PRECISION * rounded).unwrap_or(rounded),
        )
    }

    /// The seconds of the median, the 90th and the 99th percentile, and the longest call.
    pub fn figures(&self) -> Option<[f64; 4]> {
        let longest = self.longest()?;
        let at = |percent| self.histogram.percentile(percent).map(|length| length.min(longest));
        Some([at(50)?, at(90)?, at(99)?, longest])
    }
}
