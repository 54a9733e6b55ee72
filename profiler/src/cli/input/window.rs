//! The options `--from` and `--to`.

use std::time::Duration;

use anyhow::{Context, Result};

use super::period::{since_epoch, timestamp};
use crate::analysis::{Moment, WindowFilter};

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Bounds {
    /// Only the time from here on: 1.5s after the recording's start, or 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment, overrides_with = "from")]
    pub from: Option<Moment>,
    /// Only the time before this
    #[arg(long, value_name = "TIME", value_parser = moment, overrides_with = "to")]
    pub to: Option<Moment>,
}

pub fn moment(text: &str) -> Result<Moment> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let after_start = humantime::parse_duration(text).ok().or_else(seconds);
    let after_start = after_start.map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX));
    let time_of_day = timestamp(text).map(|time| Moment::UnixNs(since_epoch(time)));
    time_of_day.or(after_start.map(Moment::AfterStart)).context(
        "give a time after the recording's start, such as 1.5s or 2m, or a time of day with its \
         zone, such as 2026-03-01T09:00:00Z",
    )
}

impl Bounds {
    /// `None` if the whole recording is wanted.
    pub fn filter(self) -> Option<WindowFilter> {
        self.from.or(self.to).map(|_| WindowFilter::new(self.from, self.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_exact_in_each_way_that_it_can_be_written() {
        for text in ["1.7s", "1.7", "1700ms", "1s 700ms"] {
            assert_eq!(moment(text).unwrap(), Moment::AfterStart(1_700_000_000), "{text}");
        }
        assert_eq!(moment("1970-01-01T01:00:02.5+01:00").unwrap(), Moment::UnixNs(2_500_000_000));
        for text in ["-1", "nan", "soon", "09:00", ""] {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
