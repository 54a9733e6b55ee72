//! The names of the daemon's files, which say when their intervals began.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// `2026-01-31T235959.123456Z`.
const LENGTH: usize = 25;

/// When an interval began, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start(pub u64);

pub fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Start {
    pub fn unix_ns(self) -> u64 {
        self.0.saturating_mul(1000)
    }

    fn text(self) -> String {
        let time = UNIX_EPOCH + Duration::from_micros(self.0);
        humantime::format_rfc3339_micros(time).to_string().replace(':', "")
    }

    fn parse(text: &str) -> Option<Start> {
        if text.len() != LENGTH || !text.is_ascii() {
            return None;
        }
        let spelled = [&text[..13], &text[13..15], &text[15..]].join(":");
        Some(Start(unix_ns(humantime::parse_rfc3339(&spelled).ok()?) / 1000))
    }

    pub fn profile_name(self) -> String {
        self.text() + ".arcprof"
    }

    /// A library's file has its name after this.
    pub fn gmon_name(self) -> String {
        format!("gmon.{}.out", self.text())
    }

    pub fn of_profile(path: &Path) -> Option<Start> {
        Start::parse(path.file_name()?.to_str()?.strip_suffix(".arcprof")?)
    }

    pub fn of_gmon(name: &str) -> Option<Start> {
        Start::parse(name.strip_prefix("gmon.")?.get(..LENGTH)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_start_back() {
        // date -u -d 2026-03-01T12:00:00Z +%s
        let start = Start(1_772_366_400_000_317);
        assert_eq!(start.profile_name(), "2026-03-01T120000.000317Z.arcprof");
        assert_eq!(Start::of_profile(start.profile_name().as_ref()), Some(start));
        assert_eq!(Start::of_gmon(&(start.gmon_name() + ".libm.so")), Some(start));
        for other in ["server.1234.arcprof", "2026-03-01T12000é.00031Z.arcprof"] {
            assert_eq!(Start::of_profile(other.as_ref()), None);
        }
    }
}
