//! Choosing runs by the time at which they started.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};

use crate::profile::Profile;

/// Lets through the runs of one period. Each run belongs to exactly one of two periods that meet.
pub struct PeriodFilter {
    since_unix_ns: u64,
    until_unix_ns: Option<u64>,
    /// The first and the last start of the runs that were left out.
    refused: Option<(u64, u64)>,
    has_passed_any: bool,
}

fn shown(unix_ns: u64) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns))
}

impl PeriodFilter {
    /// For the runs that started at `since_unix_ns` or later, and before `until_unix_ns`.
    pub fn new(since_unix_ns: Option<u64>, until_unix_ns: Option<u64>) -> Result<PeriodFilter> {
        let since = since_unix_ns.unwrap_or(0);
        if let Some(until) = until_unix_ns {
            ensure!(
                since < until,
                "--since ({}) is not before --until ({})",
                shown(since),
                shown(until)
            );
        }
        Ok(PeriodFilter {
            since_unix_ns: since,
            until_unix_ns,
            refused: None,
            has_passed_any: false,
        })
    }

    /// For a run that is left out, which started at this time.
    pub fn pass_over(&mut self, start: u64) {
        let (first, last) = self.refused.unwrap_or((start, start));
        self.refused = Some((first.min(start), last.max(start)));
    }

    /// The profile with only the runs that are wanted, if it has any.
    pub fn pass(&mut self, mut profile: Profile) -> Option<Profile> {
        profile.retain_runs(|run| {
            let start = run.started_unix_ns;
            let is_wanted =
                start >= self.since_unix_ns && self.until_unix_ns.is_none_or(|until| start < until);
            if !is_wanted {
                self.pass_over(start);
            }
            is_wanted
        });
        self.has_passed_any |= !profile.runs.is_empty();
        (!profile.runs.is_empty()).then_some(profile)
    }

    /// Fails if no run has passed.
    pub fn finish(self) -> Result<()> {
        match self.refused {
            _ if self.has_passed_any => Ok(()),
            None => bail!("the profiles were deleted before they could be read"),
            Some((first, last)) => bail!(
                "no run started in the period that --since and --until give\n  The first started \
                 at {}, and the last at {}.",
                shown(first),
                shown(last)
            ),
        }
    }
}
