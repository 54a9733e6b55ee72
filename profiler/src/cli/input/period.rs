//! Choosing runs by the time at which they started.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};

use crate::profile::{ProcessId, Profile, RunId, ThreadId};

/// Each run belongs to exactly one of two periods that meet.
#[derive(clap::Args)]
pub struct Period {
    /// Only runs that started at this time or later: 2026-03-01T09:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = unix_ns)]
    since: Option<u64>,
    /// Only runs that started before this time
    #[arg(long, value_name = "TIME", value_parser = unix_ns)]
    until: Option<u64>,
}

/// An RFC 3339 time. humantime knows only UTC.
fn timestamp(text: &str) -> Option<SystemTime> {
    let text = text.to_ascii_uppercase();
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-']).filter(|&at| at > 10)?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let (sign, offset) = zone.split_at(1);
    if sign == "Z" {
        return offset.is_empty().then_some(local);
    }
    let offset = humantime::parse_rfc3339(&format!("1970-01-01T{offset}:00Z")).ok()?;
    let offset = offset.duration_since(UNIX_EPOCH).ok()?;
    Some(if sign == "+" { local - offset } else { local + offset })
}

fn unix_ns(text: &str) -> Result<u64> {
    static NOW: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);
    let ago = || Some(NOW.checked_sub(humantime::parse_duration(text).ok()?).unwrap_or(UNIX_EPOCH));
    let time = timestamp(text).or_else(ago).context(
        "give a time with its zone, such as 2026-03-01T09:00:00Z or 2026-03-01T10:00:00+01:00, or \
         a duration ago, such as 90m or 2h",
    )?;
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(since_epoch.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn shown(unix_ns: u64) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns))
}

impl Period {
    pub fn is_open(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    pub fn sieve(&self) -> Result<Sieve> {
        let wanted = self.since.unwrap_or(0)..self.until.unwrap_or(u64::MAX);
        ensure!(
            !wanted.is_empty(),
            "--since ({}) is not before --until ({})",
            shown(wanted.start),
            shown(wanted.end)
        );
        Ok(Sieve { wanted: (!self.is_open()).then_some(wanted), refused: None, passed: false })
    }
}

pub struct Sieve {
    wanted: Option<Range<u64>>,
    /// The first and the last start of the runs that were left out.
    refused: Option<(u64, u64)>,
    passed: bool,
}

impl Sieve {
    /// The profile with only the runs that are wanted, if it has any.
    pub fn pass(&mut self, mut profile: Profile) -> Option<Profile> {
        let mut kept = Vec::new();
        for start in profile.runs.iter().map(|run| run.started_unix_ns) {
            kept.push(self.wanted.as_ref().is_none_or(|wanted| wanted.contains(&start)));
            if kept.last() == Some(&false) {
                let (first, last) = self.refused.unwrap_or((start, start));
                self.refused = Some((first.min(start), last.max(start)));
            }
        }
        if kept.contains(&false) {
            keep_runs(&mut profile, &kept);
        }
        self.passed |= kept.contains(&true);
        kept.contains(&true).then_some(profile)
    }

    pub fn finish(self) -> Result<()> {
        match self.refused {
            _ if self.passed => Ok(()),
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

/// Keeps the rows for which `keep` holds, and returns where each has gone.
fn renumber<T>(rows: &mut Vec<T>, mut keep: impl FnMut(&mut T) -> bool) -> Vec<Option<usize>> {
    let (mut places, mut next) = (Vec::new(), 0..);
    rows.retain_mut(|row| {
        let place = keep(row).then(|| next.next()).flatten();
        places.push(place);
        place.is_some()
    });
    places
}

fn keep_runs(profile: &mut Profile, kept: &[bool]) {
    let mut kept = kept.iter();
    let runs = renumber(&mut profile.runs, |_| kept.next() == Some(&true));
    let processes = renumber(&mut profile.processes, |it| {
        runs[it.run.index()].map(|at| it.run = RunId::at(at)).is_some()
    });
    let threads = renumber(&mut profile.threads, |it| {
        processes[it.process.index()].map(|at| it.process = ProcessId::at(at)).is_some()
    });
    let moved = |id: &mut ThreadId| threads[id.index()].map(|at| *id = ThreadId::at(at)).is_some();
    profile.arcs.retain_mut(|arc| moved(&mut arc.thread));
    profile.stacks.retain_mut(|stack| moved(&mut stack.thread));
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
