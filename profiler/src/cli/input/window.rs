//! The options `--from` and `--to`.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};

use super::time::{TimeOfDay, before_now, nanoseconds, timestamp};
use crate::analysis::WindowFilter;

/// A time of day that ends a window is taken for the next day's only if the window is then shorter than this.
const HALF_A_DAY_NS: u64 = 12 * 3600 * 1_000_000_000;

/// One end of a window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    UnixNs(u64),
    /// Nanoseconds after the start of the earliest run.
    AfterStart(u64),
    OfDay(TimeOfDay),
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Bounds {
    /// Only the time from here on: 1.5s after the recording's start, '5m ago', 14:05 or 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment, overrides_with = "from")]
    pub from: Option<Bound>,
    /// Only the time before this
    #[arg(long, value_name = "TIME", value_parser = moment, overrides_with = "to")]
    pub to: Option<Bound>,
}

/// Bounds in nanoseconds since 1970.
#[derive(Clone, Copy)]
pub struct Times {
    from: Option<u64>,
    to: Option<u64>,
}

pub fn moment(text: &str) -> Result<Bound> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let after_start = humantime::parse_duration(text).ok().or_else(seconds).map(nanoseconds);
    let exact = timestamp(text).or_else(|| before_now(text)).map(Bound::UnixNs);
    let of_day = TimeOfDay::parse(text).map(Bound::OfDay);
    exact.or(of_day).or(after_start.map(Bound::AfterStart)).context(
        "give a time after the recording's start, such as 1.5s or 2m, one before now, such as '5m ago', \
         a time of day, such as 14:05, or one with its date and zone, such as 2026-03-01T09:00:00Z",
    )
}

impl Bounds {
    /// Whether the whole recording is wanted.
    pub fn are_open(self) -> bool {
        self.from.or(self.to).is_none()
    }

    /// `None` if that depends on when the recording was.
    pub fn if_absolute(self) -> Option<Times> {
        let mut bounds = self.from.iter().chain(&self.to);
        bounds.all(|bound| matches!(bound, Bound::UnixNs(_))).then(|| self.in_recording(&(0..0)))
    }

    /// `span` is from the start of its earliest run to the end of its last.
    pub fn in_recording(self, span: &Range<u64>) -> Times {
        let unix_ns = |bound| match bound {
            Bound::UnixNs(time) => time,
            Bound::AfterStart(length) => span.start.saturating_add(length),
            Bound::OfDay(time) => time.in_recording(span),
        };
        let (from, mut to) = (self.from.map(unix_ns), self.to.map(unix_ns));
        if let (Some(from), Some(Bound::OfDay(time))) = (from, self.to)
            && time.first_after(from) - from < HALF_A_DAY_NS
        {
            to = Some(time.first_after(from));
        }
        Times { from, to }
    }
}

impl Times {
    pub fn range(self) -> Range<u64> {
        self.from.unwrap_or(0)..self.to.unwrap_or(u64::MAX)
    }

    pub fn filter(self) -> WindowFilter {
        WindowFilter::new(self.from, self.to)
    }
}

#[cfg(test)]
mod tests {
    use super::super::time::now;
    use super::*;

    #[test]
    fn a_moment_is_exact_in_each_way_that_it_can_be_written() {
        for text in ["1.7s", "1.7", "1700ms", "1s 700ms"] {
            assert_eq!(moment(text).unwrap(), Bound::AfterStart(1_700_000_000), "{text}");
        }
        assert_eq!(moment("1970-01-01T01:00:02.5+01:00").unwrap(), Bound::UnixNs(2_500_000_000));
        for text in ["90s ago", "1m 30s ago", "1 minute 30 seconds ago"] {
            assert_eq!(moment(text).unwrap(), Bound::UnixNs(now() - 90_000_000_000), "{text}");
        }
        for text in ["-1", "nan", "soon", "25:00", "ago", "5 ago", ""] {
            assert!(moment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_window_that_has_yet_to_end_is_not_taken_for_yesterdays() {
        let at = |text: &str| timestamp(&format!("2026-03-{text}:00Z")).unwrap();
        let bounds = Bounds { from: moment("14:05Z").ok(), to: moment("14:10Z").ok() };
        let times = bounds.in_recording(&(at("01T00:00")..at("08T14:07")));
        assert_eq!(times.range(), at("08T14:05")..at("08T14:10"));
    }
}
