//! What some seconds of a recording come to, by function and by arc.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::analysis::latency::{Histogram, Latency};
use crate::analysis::{Selection, Totals};
use crate::profile::{FunctionId, Profile};

/// A function, the same in every profile of a process.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub function: Arc<str>,
    pub module: Arc<str>,
    start: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// `None` where they are not counted.
    pub calls: Option<u64>,
    pub own_seconds: f64,
    pub total_seconds: f64,
}

/// A sum is known once any part of it is.
fn add_calls(sum: &mut Option<u64>, part: Option<u64>) {
    if let Some(part) = part {
        *sum = Some(part.saturating_add(sum.unwrap_or(0)));
    }
}

impl Cost {
    fn add(&mut self, other: Cost) {
        add_calls(&mut self.calls, other.calls);
        self.own_seconds += other.own_seconds;
        self.total_seconds += other.total_seconds;
    }
}

#[derive(Clone, Default)]
pub struct Rates {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// The part of that which was spent counting.
    pub overhead_seconds: f64,
    /// `None` if none were counted.
    pub calls: Option<u64>,
    pub unsampled_seconds: f64,
    /// Samples could be taken.
    pub has_sampler: bool,
    pub misses_calls: bool,
    pub lost_samples: u64,
    pub engines: BTreeSet<String>,
    pub notes: BTreeSet<String>,
    pub functions: HashMap<Name, Cost>,
    /// By caller and callee.
    pub arcs: HashMap<(Name, Name), Cost>,
    pub latencies: BTreeMap<Name, Histogram>,
}

impl Rates {
    pub fn add(&mut self, profile: &Profile) {
        let (totals, run) = (Totals::of(profile, &Selection::default(), false), &profile.runs[0]);
        self.wall_seconds += run.wall_ns as f64 / 1e9;
        self.cpu_seconds += totals.cpu_seconds;
        self.overhead_seconds += totals.overhead_seconds;
        add_calls(&mut self.calls, totals.calls);
        self.unsampled_seconds += totals.unsampled_seconds;
        self.misses_calls |= run.calls_missing || run.lost_calls > 0;
        self.has_sampler |= run.frequency > 0;
        self.lost_samples += run.lost_samples;
        self.engines.extend(run.engines.iter().cloned());
        self.notes.extend(totals.notes.iter().cloned());

        let name = |id: FunctionId| Name {
            function: profile[id].name.as_str().into(),
            module: profile[profile[id].module].name().into(),
            start: profile[id].start.0,
        };
        for row in &totals.functions {
            let cost = Cost {
                calls: row.calls,
                own_seconds: row.self_cost,
                total_seconds: row.total_cost,
            };
            self.functions.entry(name(row.id)).or_default().add(cost);
        }
        for Latency { id, histogram, .. } in Latency::of(profile, &Selection::default()) {
            self.latencies.entry(name(id)).or_default().add(histogram.0);
        }
        for row in &totals.arcs {
            let cost = Cost { calls: row.calls, own_seconds: 0.0, total_seconds: row.cost };
            self.arcs.entry((name(row.caller), name(row.callee))).or_default().add(cost);
        }
    }
}
