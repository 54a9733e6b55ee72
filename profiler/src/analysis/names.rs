//! The shorter names by which a function is also known.

use crate::profile::signature::Signature;

/// The suffixes of copies that a compiler calls in place of the function itself.
const STAND_INS: [&str; 5] = ["isra", "constprop", "lto_priv", "llvm", "localalias"];

/// A name as another build would have it: `fold` for `fold.isra.0`, `fold.part` for `fold.part.3`.
///
/// A part is entered from its function, so adding up their calls would count one call twice.
pub fn lasting(name: &str) -> String {
    let (stem, suffixes) = match name.split_once(" [clone ") {
        Some((stem, rest)) => (stem, rest.replace(" [clone ", "").replace(']', "")),
        None if name.contains(['(', '<', '+', ' ']) => return name.into(),
        None => name.find('.').map_or((name, String::new()), |at| (&name[..at], name[at..].into())),
    };
    let mut kept = String::from(stem);
    let mut is_numbered_by_chance = false;
    for word in suffixes.split('.').skip(1) {
        if word.parse::<u64>().is_ok() && is_numbered_by_chance {
            continue;
        }
        is_numbered_by_chance = STAND_INS.contains(&word) || ["part", "cold"].contains(&word);
        if !STAND_INS.contains(&word) {
            kept.extend([".", word]);
        }
    }
    kept
}

/// A name as one would type it: `grid::step` for `void grid<int>::step(long) const [clone .cold]`.
///
/// A lambda or a local class goes by the name of the function that it is in.
pub fn plain(name: &str) -> String {
    let scopes = Signature::of(name).scopes;
    let end = scopes.iter().position(|scope| !scope.parameters.is_empty());
    let scopes = &scopes[..end.map_or(scopes.len(), |at| at + 1)];
    Vec::from_iter(scopes.iter().map(|scope| scope.stem)).join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_has_its_functions_name_and_a_part_keeps_its_own() {
        for (name, expected) in [
            ("fold.constprop.0.isra.0", "fold"),
            ("fold(int) [clone .constprop.1] [clone .isra.0]", "fold(int)"),
            ("fold.part.3", "fold.part"),
            ("fold(int) [clone .cold]", "fold(int).cold"),
            ("main._omp_fn.1", "main._omp_fn.1"),
            ("libc.so.6+0x27249", "libc.so.6+0x27249"),
            ("say(char const*, ...)", "say(char const*, ...)"),
        ] {
            assert_eq!(lasting(name), expected);
        }
    }

    #[test]
    fn a_plain_name_has_no_types() {
        for (name, expected) in [
            ("void grid<std::pair<int, int>>::step(long) const", "grid::step"),
            ("(anonymous namespace)::scan(long)", "scan"),
            ("operator<<(stream<char>&, int)", "operator<<"),
            ("order::operator()(int, int)", "order::operator()"),
            ("fold.isra.0", "fold"),
        ] {
            assert_eq!(plain(name), expected);
        }
    }
}
