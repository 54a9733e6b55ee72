//! Lengths of time, as people write them.

use std::str::FromStr;
use std::time::Duration;

/// A length of time such as `30s` or `1h 30m`. A bare number is seconds.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Span, String> {
        let text = if text.parse::<f64>().is_ok() { &format!("{text}s") } else { text };
        match humantime::parse_duration(text).map_err(|error| error.to_string())? {
            Duration::ZERO => Err("it must be more than 0".into()),
            duration if duration.as_secs() > u32::MAX.into() => Err("it is too long".into()),
            duration => Ok(Span(duration)),
        }
    }
}
