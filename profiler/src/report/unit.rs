//! How the costs of a metric are written.

use super::words::{duration, grouped, seconds};
use crate::analysis::Metric;
use crate::profile::{Measure, Profile};

#[derive(Clone, Copy)]
pub enum Unit<'a> {
    Seconds,
    Of(&'a Measure),
}

impl<'a> Unit<'a> {
    pub fn of(profile: &'a Profile, metric: Metric) -> Unit<'a> {
        metric.measure().map_or(Unit::Seconds, |id| Unit::Of(&profile[id]))
    }

    /// For a column.
    pub fn figure(self, cost: f64) -> String {
        match self {
            Unit::Seconds => seconds(cost),
            Unit::Of(_) => grouped(cost.round() as u64),
        }
    }

    /// The word that follows a figure in a sentence.
    pub fn word(self) -> String {
        match self {
            Unit::Seconds => "s".into(),
            Unit::Of(measure) => measure.unit_word(),
        }
    }

    /// "1.500 s", "1,500 instructions".
    pub fn amount(self, cost: f64) -> String {
        format!("{} {}", self.figure(cost), self.word())
    }

    /// "1.500 s of CPU time", "1,500 instructions".
    pub fn amount_of(self, cost: f64, noun: &str) -> String {
        if self.word() == noun {
            self.amount(cost)
        } else {
            format!("{} of {noun}", self.amount(cost))
        }
    }

    /// "self s", "self count".
    pub fn heading(self, kind: &str) -> String {
        match self {
            Unit::Seconds => format!("{kind} s"),
            Unit::Of(measure) => format!("{kind} {}", measure.unit),
        }
    }

    pub fn per_call(self, cost: f64) -> String {
        match self {
            Unit::Seconds => duration(cost),
            Unit::Of(_) if cost < 100.0 => format!("{cost:.1}"),
            Unit::Of(_) => self.figure(cost),
        }
    }
}
