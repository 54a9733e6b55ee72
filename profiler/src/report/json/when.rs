//! The fields about time: the timeline, a window of it, and the latency of calls.

use std::ops::Range;

use serde::Serialize;

use crate::analysis::latency::{Latency, Slow};
use crate::analysis::timeline::{Activity, Timeline};
use crate::analysis::{Totals, Window};
use crate::profile::Profile;
use crate::report::View;

#[derive(Serialize)]
pub struct Percentiles {
    calls: u64,
    p50_seconds: Option<f64>,
    p90_seconds: Option<f64>,
    p99_seconds: Option<f64>,
    max_seconds: Option<f64>,
    mean_seconds: Option<f64>,
}

impl Percentiles {
    pub fn of(latency: &Latency) -> Self {
        let [p50_seconds, p90_seconds, p99_seconds, max_seconds] =
            latency.figures().map_or([None; 4], |all| all.map(Some));
        let (calls, mean_seconds) = (latency.histogram.calls(), latency.histogram.mean());
        // The longest call is known exactly, and the others only by their buckets.
        let mean_seconds = mean_seconds.zip(max_seconds).map(|(mean, most)| mean.min(most));
        Percentiles { calls, p50_seconds, p90_seconds, p99_seconds, max_seconds, mean_seconds }
    }
}

#[derive(Serialize)]
pub struct LatencyRow {
    #[serde(flatten)]
    percentiles: Percentiles,
    untimed_calls: Option<u64>,
    slowest: Vec<SlowRow>,
}

#[derive(Serialize)]
struct SlowRow {
    seconds: f64,
    start_seconds: Option<f64>,
    pid: u32,
    tid: u32,
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl LatencyRow {
    pub fn of(profile: &Profile, latency: &Latency, calls: Option<u64>) -> Self {
        let slow = |call: &Slow| SlowRow {
            seconds: seconds(call.duration_ns),
            start_seconds: call.start_ns.map(seconds),
            pid: profile[profile[call.thread].process].pid,
            tid: profile[call.thread].tid,
        };
        LatencyRow {
            percentiles: Percentiles::of(latency),
            untimed_calls: latency.untimed(calls),
            slowest: latency.slowest.iter().map(slow).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct WindowRow {
    start_seconds: f64,
    end_seconds: f64,
}

impl WindowRow {
    pub fn of(Window { bounds_ns, .. }: &Window) -> Self {
        WindowRow { start_seconds: seconds(bounds_ns.start), end_seconds: seconds(bounds_ns.end) }
    }
}

#[derive(Serialize)]
pub struct SliceRow {
    start_seconds: f64,
    end_seconds: f64,
    cpu_seconds: f64,
    wait_seconds: Option<f64>,
    calls: Option<u64>,
}

pub fn timeline(view: &View, totals: &Totals) -> Option<Vec<SliceRow>> {
    let timeline = Timeline::of(view.profile, &view.selection)?;
    let row = |(bounds, activity): (&Range<u64>, Activity)| SliceRow {
        start_seconds: seconds(bounds.start),
        end_seconds: seconds(bounds.end),
        cpu_seconds: seconds(activity.cpu_ns),
        wait_seconds: totals.waited.map(|_| seconds(activity.wait_ns)),
        calls: totals.calls.map(|_| activity.calls),
    };
    let activity = timeline.activity(view.profile, &view.selection);
    Some(timeline.slices.iter().zip(activity).map(row).collect())
}
