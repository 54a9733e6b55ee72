//! What a view is about: a kind of time, or a measure.

use anyhow::{Result, bail, ensure};

use super::{MeasureTotals, Selection};
use crate::profile::{INSTRUCTIONS, MeasureId, Profile, Stack, TAKEN_BRANCHES};

/// Time off the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waited {
    pub seconds: f64,
    /// The part in which the thread could have run, and had no CPU. In the rest it was blocked.
    pub preempted_seconds: f64,
}

impl Waited {
    pub(super) fn of(wait: &Stack, seconds: f64) -> Waited {
        Waited { seconds, preempted_seconds: if wait.kind.preempted { seconds } else { 0.0 } }
    }

    pub(super) fn add(&mut self, other: Waited) {
        self.seconds += other.seconds;
        self.preempted_seconds += other.preempted_seconds;
    }

    pub fn blocked_seconds(self) -> f64 {
        (self.seconds - self.preempted_seconds).max(0.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Metric {
    /// Time on a CPU.
    #[default]
    Cpu,
    /// Time off the CPU, blocked or waiting for one.
    Wait,
    /// Both together.
    Wall,
    /// One of those that the profile declares.
    Measure(MeasureId),
}

impl Metric {
    /// The metric of `--metric`. Fails if the profile does not declare it.
    pub fn named(profile: &Profile, name: &str) -> Result<Metric> {
        let measures = (0..profile.measures.len()).map(|at| Metric::Measure(MeasureId::at(at)));
        let all = [Metric::Cpu, Metric::Wait, Metric::Wall].into_iter().chain(measures);
        if let Some(metric) = all.clone().find(|metric| metric.name(profile) == name) {
            return Ok(metric);
        }
        ensure!(
            ![INSTRUCTIONS, TAKEN_BRANCHES].contains(&name),
            "the profile has no {name}, since they were not counted\n  Record it with --instructions."
        );
        let names = Vec::from_iter(all.map(|metric| metric.name(profile))).join(", ");
        bail!("there is no metric {name}\n  --metric takes one of: {names}")
    }

    pub fn has_cpu(self) -> bool {
        matches!(self, Metric::Cpu | Metric::Wall)
    }

    pub fn has_waits(self) -> bool {
        matches!(self, Metric::Wait | Metric::Wall)
    }

    pub fn measure(self) -> Option<MeasureId> {
        match self {
            Metric::Cpu | Metric::Wait | Metric::Wall => None,
            Metric::Measure(id) => Some(id),
        }
    }

    /// Itself if it is a time, and otherwise CPU time.
    pub fn time(self) -> Metric {
        if self.measure().is_some() { Metric::Cpu } else { self }
    }

    /// Adds up those of the two times that it has.
    pub fn sum(self, cpu_seconds: f64, wait_seconds: f64) -> f64 {
        match self {
            Metric::Cpu => cpu_seconds,
            Metric::Wait => wait_seconds,
            Metric::Wall => cpu_seconds + wait_seconds,
            Metric::Measure(_) => 0.0,
        }
    }

    /// As `--metric` takes it.
    pub fn name(self, profile: &Profile) -> &str {
        match self {
            Metric::Cpu => "cpu",
            Metric::Wait => "wait",
            Metric::Wall => "wall",
            Metric::Measure(id) => &profile[id].name,
        }
    }

    /// What a sentence calls it.
    pub fn noun(self, profile: &Profile) -> String {
        match self {
            Metric::Cpu => "CPU time".into(),
            Metric::Wait => "waiting".into(),
            Metric::Wall => "wall time".into(),
            Metric::Measure(id) => profile[id].noun(),
        }
    }
}

impl Selection {
    /// Whether any of its runs measured waits.
    pub fn has_waits(&self, profile: &Profile) -> bool {
        self.runs(profile).into_iter().any(|id| profile[id].has_waits)
    }

    /// The same threads and functions, by another metric. Fails if that was not measured.
    pub fn with_metric(&self, profile: &Profile, metric: Metric) -> Result<Selection> {
        let noun = metric.noun(profile);
        ensure!(
            !metric.has_waits() || self.has_waits(profile),
            "the profile has no {noun}, since waits were not measured\n  Record it with --waits."
        );
        if let Some(id) = metric.measure() {
            ensure!(
                self.window.is_none(),
                "{noun} are not kept by time, so --from and --to cannot choose some\n  \
                 `record --region` keeps a part of a run apart."
            );
            ensure!(
                MeasureTotals::new(profile, self, id, false).total.is_some(),
                "no {noun} were counted in these threads\n  `arcprof report` has the notes that say why."
            );
        }
        Ok(Selection { metric, ..self.clone() })
    }
}
