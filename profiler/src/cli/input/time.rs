//! Times, as the options of a reader take them.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::format::interval::unix_ns;
use crate::sys::calendar::local_time_near;

const SECOND_NS: u64 = 1_000_000_000;
const DAY_NS: u64 = 86_400 * SECOND_NS;

/// One moment for all the options of a command.
pub fn now() -> u64 {
    static NOW: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);
    unix_ns(*NOW)
}

/// An RFC 3339 time, in nanoseconds since 1970. humantime knows only UTC.
pub fn timestamp(text: &str) -> Option<u64> {
    let text = text.to_ascii_uppercase();
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-']).filter(|&at| at > 10)?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let (sign, offset) = zone.split_at(1);
    if sign == "Z" {
        return offset.is_empty().then(|| unix_ns(local));
    }
    let offset = humantime::parse_rfc3339(&format!("1970-01-01T{offset}:00Z")).ok()?;
    let offset = offset.duration_since(UNIX_EPOCH).ok()?;
    Some(unix_ns(if sign == "+" { local - offset } else { local + offset }))
}

pub fn nanoseconds(length: Duration) -> u64 {
    length.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// `now`, or a length of time with `ago` after it.
pub fn before_now(text: &str) -> Option<u64> {
    if text == "now" {
        return Some(now());
    }
    let length = humantime::parse_duration(text.strip_suffix("ago")?.trim_end()).ok()?;
    Some(now().saturating_sub(nanoseconds(length)))
}

/// A time with no date, such as `14:05` or `14:05:30.5Z`. Without a zone it is local.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeOfDay {
    /// With a zone, this is in UTC.
    after_midnight_ns: u64,
    has_zone: bool,
}

impl TimeOfDay {
    pub fn parse(text: &str) -> Option<TimeOfDay> {
        let (clock, zone) = text.split_at(text.find(['Z', 'z', '+', '-']).unwrap_or(text.len()));
        let (hours, rest) = clock.split_once(':').filter(|(hours, _)| !hours.is_empty())?;
        let seconds = if rest.contains(':') { "" } else { ":00" };
        let spelled = format!("1970-01-02T{hours:0>2}:{rest}{seconds}");
        let time = timestamp(&(spelled + if zone.is_empty() { "Z" } else { zone }))?;
        Some(TimeOfDay { after_midnight_ns: time % DAY_NS, has_zone: !zone.is_empty() })
    }

    /// When it comes on the day before that of this time, on that day, and on the next.
    fn around(self, time: u64) -> impl Iterator<Item = u64> {
        let TimeOfDay { after_midnight_ns, has_zone } = self;
        (-1..=1).filter_map(move |days: i32| {
            if has_zone {
                let day = (time / DAY_NS).checked_add_signed(days.into())?;
                return day.checked_mul(DAY_NS)?.checked_add(after_midnight_ns);
            }
            let (seconds, clock) = ((time / SECOND_NS) as i64, after_midnight_ns / SECOND_NS);
            let local = u64::try_from(local_time_near(seconds, days, clock as u32)?).ok()?;
            local.checked_mul(SECOND_NS)?.checked_add(after_midnight_ns % SECOND_NS)
        })
    }

    pub fn last_until(self, time: u64) -> u64 {
        self.around(time).filter(|&moment| moment <= time).max().unwrap_or(0)
    }

    pub fn first_after(self, time: u64) -> u64 {
        self.around(time).find(|&moment| moment > time).unwrap_or(u64::MAX)
    }

    /// The last time that it came in a recording, or else the nearest to that.
    pub fn in_recording(self, span: &Range<u64>) -> u64 {
        let (last, next) = (self.last_until(span.end), self.first_after(span.end));
        if span.start.saturating_sub(last) <= next - span.end { last } else { next }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> u64 {
        timestamp(&format!("2026-03-{text}:00Z")).unwrap()
    }

    #[test]
    fn a_time_of_day_is_its_last_in_the_recording_or_else_the_nearest() {
        let (week, minutes) = (at("01T09:00")..at("08T09:00"), at("01T23:58")..at("02T00:03"));
        for (text, span, truth) in [
            ("8:59Z", &week, "08T08:59"),
            ("09:01:00.000Z", &week, "07T09:01"),
            ("00:30+01:00", &week, "07T23:30"),
            ("23:59Z", &minutes, "01T23:59"),
            ("23:00Z", &minutes, "01T23:00"),
            ("01:00Z", &minutes, "02T01:00"),
        ] {
            assert_eq!(TimeOfDay::parse(text).unwrap().in_recording(span), at(truth), "{text}");
        }
        for text in ["24:00", "9:60", ":30", "9", "9:5", "9:00 pm", "é:é"] {
            assert_eq!(TimeOfDay::parse(text), None, "{text}");
        }
    }
}
