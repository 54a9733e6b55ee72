//! The options `--since` and `--until`.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::analysis::PeriodFilter;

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
pub fn timestamp(text: &str) -> Option<SystemTime> {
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
    Ok(since_epoch(time))
}

/// In nanoseconds.
pub fn since_epoch(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Period {
    pub fn is_open(&self) -> bool {
        self.since.is_none() && self.until.is_none()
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
