//! The names in a profile are the program's, and may hold any character.

/// Escapes whatever would steer a terminal or break a line.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let breaks_xml = |c: char| matches!(c, '\u{fffe}' | '\u{ffff}');
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || reorders(character) || breaks_xml(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
