//! Numbers and names as a terminal shows them.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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

/// Puts `~` before a figure that is an estimate.
pub fn marked(figure: String, is_estimate: bool) -> String {
    if is_estimate && figure.contains(|it: char| it.is_ascii_digit()) {
        format!("~{figure}")
    } else {
        figure
    }
}

/// A short time in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= size).unwrap_or((1e-9, "ns"));
    format!("{:.1} {unit}", seconds / size)
}

/// Empties each outermost pair of these brackets: `map<int, set<int>>::at` becomes `map<…>::at`.
fn collapse(name: &str, open: char, close: char) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        let is_sign = |it| open == '<' && "<>=-".contains(it);
        let is_operator = || short.trim_end_matches(is_sign).ends_with("operator");
        if character == open && (depth > 0 || !is_operator()) {
            depth += 1;
            if depth == 1 {
                short.push(open);
            }
        } else if character == close && depth > 0 {
            depth -= 1;
            if depth == 0 {
                short.push(close);
            }
        } else if depth == 0 {
            short.push(character);
        } else if !short.ends_with('…') {
            short.push('…');
        }
    }
    if depth == 0 { short } else { name.to_owned() }
}

/// Drops a template's return type, and what only a compiler would say. Its brackets are empty.
fn without_return_type(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let head = name.split_once('(').map_or("", |(head, _)| head);
    let before_operator = head.split("operator").next().unwrap_or(head);
    let start = before_operator.rfind(' ').filter(|_| head.ends_with('>')).map_or(0, |at| at + 1);
    match name[start..].split_once(" [clone ") {
        Some((stem, clones)) => stem.to_owned() + &clones.replace(" [clone ", "").replace(']', ""),
        None => name[start..].into(),
    }
}

/// Fits a function's name into `width` columns. Template arguments go first, then the return type,
/// the parameters, the outer scopes and the middle.
pub fn shorten(name: &str, width: usize) -> String {
    let steps: [fn(&str) -> String; 3] =
        [|it| collapse(it, '<', '>'), without_return_type, |it| collapse(it, '(', ')')];
    let mut name = printable(name);
    for step in steps {
        if name.width() <= width {
            return name;
        }
        name = step(&name);
    }
    if name.width() <= width {
        return name;
    }
    let ends = name.rmatch_indices("::").map(|(at, _)| &name[at..]);
    match ends.take_while(|end| end.width() < width).last() {
        Some(end) => format!("…{end}"),
        None => abridge(name.rsplit("::").next().unwrap_or(&name), width),
    }
}

/// Fits any text into `width` columns, by leaving out its middle.
pub fn abridge(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text;
    }
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| {
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|r| room = r).is_some();
        characters.take_while(fits).collect::<Vec<_>>()
    };
    let head = fitting(&mut text.chars(), width / 3);
    let tail = fitting(&mut text.chars().rev(), (width - width / 3).saturating_sub(1));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_loses_its_least_telling_parts_first() {
        let name = "std::vector<int, std::allocator<int>>::push_back(int const&)";
        assert_eq!(shorten(name, 80), name);
        assert_eq!(shorten(name, 40), "std::vector<…>::push_back(int const&)");
        assert_eq!(shorten(name, 30), "std::vector<…>::push_back(…)");
        assert_eq!(shorten(name, 19), "…::push_back(…)");
        let clone = "double* (anonymous namespace)::merge<double*>(double*) [clone .isra.0]";
        assert_eq!(shorten(clone, 30), "merge<…>(double*).isra.0");
        assert_eq!(shorten("set::operator=(std::set const&)", 20), "set::operator=(…)");
        assert_eq!(shorten("operator new[](unsigned long)", 20), "operator new[](…)");
        assert_eq!(shorten("operator<<(stream<char>&, int)", 27), "operator<<(stream<…>&, int)");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(shorten("計算する関数の名前", 9), "計…名前");
    }

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\u{1b}[2J\n"), "é\\u{1b}[2J\\n");
    }
}
