//! Which kind of time a view is about.

use anyhow::{Result, ensure};

use super::Selection;
use crate::profile::{Profile, Stack};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Metric {
    /// Time on a CPU
    #[default]
    Cpu,
    /// Time off the CPU, blocked or waiting for one; needs `record --waits`
    Wait,
    /// Both together
    Wall,
}

impl Metric {
    pub fn has_cpu(self) -> bool {
        self != Metric::Wait
    }

    pub fn has_waits(self) -> bool {
        self != Metric::Cpu
    }

    /// Adds up those of the two times that it has.
    pub fn sum(self, cpu_seconds: f64, wait_seconds: f64) -> f64 {
        match self {
            Metric::Cpu => cpu_seconds,
            Metric::Wait => wait_seconds,
            Metric::Wall => cpu_seconds + wait_seconds,
        }
    }

    /// As `--metric` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Metric::Cpu => "cpu",
            Metric::Wait => "wait",
            Metric::Wall => "wall",
        }
    }

    /// What a sentence calls it.
    pub fn noun(self) -> &'static str {
        match self {
            Metric::Cpu => "CPU time",
            Metric::Wait => "waiting",
            Metric::Wall => "wall time",
        }
    }
}

impl Selection {
    /// Whether any of its runs measured waits.
    pub fn has_waits(&self, profile: &Profile) -> bool {
        self.runs(profile).into_iter().any(|id| profile[id].has_waits)
    }

    /// The same threads and functions, by another kind of time. Fails if that was not measured.
    pub fn with_metric(&self, profile: &Profile, metric: Metric) -> Result<Selection> {
        ensure!(
            !metric.has_waits() || self.has_waits(profile),
            "the profile has no {}, since waits were not measured\n  Record it with --waits.",
            metric.noun()
        );
        Ok(Selection { metric, ..self.clone() })
    }
}
