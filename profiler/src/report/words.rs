//! Numbers and names as a terminal shows them.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub use super::shorten::shorten;
use crate::profile::printable;

/// 1,234,567.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// "1 call", "2 calls", "2 processes".
pub fn quantity(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// A count, or `-` for calls that were not counted.
pub fn calls(calls: Option<u64>) -> String {
    calls.map_or("-".into(), grouped)
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.3}")
}

/// The figure, or `-` where nothing has measured it.
pub fn if_known(figure: String, is_known: bool) -> String {
    if is_known { figure } else { "-".into() }
}

/// Puts `~` before a figure that is an estimate.
pub fn marked(figure: String, is_estimate: bool) -> String {
    if is_estimate && figure.contains(|character: char| character.is_ascii_digit()) {
        format!("~{figure}")
    } else {
        figure
    }
}

fn in_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= size).unwrap_or((1e-9, "ns"));
    (seconds / size, unit)
}

/// A short time in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let (figure, unit) = in_unit(seconds);
    format!("{figure:.1} {unit}")
}

/// A short time to three digits, for one that is known that well.
pub fn latency(seconds: f64) -> String {
    let (figure, unit) = in_unit(seconds);
    let decimals = usize::from(figure < 99.95) + usize::from(figure < 9.995);
    format!("{figure:.decimals$} {unit}")
}

/// Fits any text into `width` columns, by leaving out its middle.
pub fn abridge(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text;
    }
    let head = fitting(text.chars(), width / 3);
    let tail = fitting(text.chars().rev(), (width - width / 3).saturating_sub(1));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// As many of the first characters as fit into so many columns.
fn fitting(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
    let mut kept = Vec::new();
    for character in characters {
        let Some(left) = room.checked_sub(character.width().unwrap_or(0)) else { break };
        room = left;
        kept.push(character);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_has_three_digits() {
        assert_eq!([0.000_123_4, 0.012_34, 1.234].map(latency), ["123 us", "12.3 ms", "1.23 s"]);
    }

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\u{1b}[2J\n"), "é\\u{1b}[2J\\n");
    }
}
