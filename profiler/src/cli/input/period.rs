//! The options `--since` and `--until`.

use std::ops::Range;

use anyhow::{Context, Result};

use super::time::{TimeOfDay, before_now, now, timestamp};
use crate::analysis::PeriodFilter;

/// Each run belongs to exactly one of two periods that meet.
#[derive(clap::Args)]
pub struct Period {
    /// Only runs that started at this time or later: 2h for two hours ago, 14:05, or 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = unix_ns)]
    since: Option<u64>,
    /// Only runs that started before this time
    #[arg(long, value_name = "TIME", value_parser = unix_ns)]
    until: Option<u64>,
}

fn unix_ns(text: &str) -> Result<u64> {
    let ago = || before_now(text).or_else(|| before_now(&format!("{text} ago")));
    let of_day = || Some(TimeOfDay::parse(text)?.last_until(now()));
    timestamp(text).or_else(ago).or_else(of_day).context(
        "give a time with its zone, such as 2026-03-01T09:00:00Z or 2026-03-01T10:00:00+01:00, a \
         duration ago, such as 90m or 2h, or a time of day, such as 14:05",
    )
}

impl Period {
    pub fn is_open(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    pub fn range(&self) -> Range<u64> {
        self.since.unwrap_or(0)..self.until.unwrap_or(u64::MAX)
    }

    pub fn filter(&self) -> Result<PeriodFilter> {
        PeriodFilter::new(self.since, self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_means_the_same_in_every_zone() {
        // date -u -d 2026-03-01T09:00:00Z +%s
        let truth = 1_772_355_600 * 1_000_000_000;
        for text in [
            "2026-03-01T09:00:00Z",
            "2026-03-01t09:00:00.000z",
            "2026-03-01 14:30:00+05:30",
            "2026-02-28T23:00:00-10:00",
        ] {
            assert_eq!(unix_ns(text).unwrap(), truth, "{text}");
        }
    }

    #[test]
    fn a_time_without_a_zone_is_refused() {
        for text in ["2026-03-01T09:00:00", "2026-03-01", "2026-03-01T09:00:00+25:00", "é", ""] {
            assert!(unix_ns(text).is_err(), "{text}");
        }
    }
}
