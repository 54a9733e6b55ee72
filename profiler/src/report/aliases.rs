//! Rows that stand for several functions.
//!
//! A file does not say whether the linker has folded two functions or a programmer has given one two names. So a row
//! mentions every other name, except for those that are plainly the toolchain's or the C library's own.

use crate::analysis::lasting_name;
use crate::profile::{Alias, Function, FunctionId, Profile};

/// The longest name that fits beside another.
const SHORT_NAME: usize = 24;
/// glibc's files, in which no function is folded and many have a second name, as `free` has `cfree`.
const GLIBC: [&str; 4] = ["libc.so.", "libm.so.", "libpthread.so.", "ld-linux-x86-64.so."];

/// Such as `__libc_read` for `read`, `open64` for `open`, `fold.localalias`, and a constructor's second symbol.
fn is_mere_spelling(function: &Function, alias: &Alias) -> bool {
    let is_reserved = alias.symbol.starts_with('_') && alias.name == alias.symbol;
    is_reserved
        || alias.name.strip_suffix("64") == Some(&function.name)
        || lasting_name(&alias.name) == lasting_name(&function.name)
}

/// The names of the other functions that a row stands for, in order.
pub fn others(profile: &Profile, id: FunctionId) -> Vec<&str> {
    let function = &profile[id];
    if GLIBC.iter().any(|name| profile[function.module].name().starts_with(name)) {
        return Vec::new();
    }
    let aliases = function.aliases.iter().filter(|alias| !is_mere_spelling(function, alias));
    let mut names = Vec::from_iter(aliases.map(|alias| &*alias.name));
    names.sort_unstable();
    names.dedup();
    names
}

/// What to say of them after the row's own name.
pub fn mention(profile: &Profile, id: FunctionId) -> Option<String> {
    match others(profile, id)[..] {
        [] => None,
        [name] if name.len() <= SHORT_NAME => Some(format!("or {name}")),
        [_] => Some("or 1 other".into()),
        ref names => Some(format!("or {} others", names.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mention_of(name: &str, aliases: &[(&str, &str)]) -> Option<String> {
        let mut profile = crate::profile::generate::run_of_one_process(0, 0, &[1]);
        let function = &mut profile.functions[0];
        function.name = name.into();
        for &(symbol, name) in aliases {
            function.aliases.push(Alias { symbol: symbol.into(), name: name.into() });
        }
        mention(&profile, FunctionId(0))
    }

    #[test]
    fn other_functions_are_mentioned_and_other_spellings_are_not() {
        assert_eq!(mention_of("open", &[("__open", "__open"), ("open64", "open64")]), None);
        assert_eq!(mention_of("A::A()", &[("_ZN1AC2Ev", "A::A()")]), None);
        let other_class = [("_ZN1BC1Ev", "B::B()"), ("_ZN1BC2Ev", "B::B()")];
        assert_eq!(mention_of("A::A()", &other_class).unwrap(), "or B::B()");
        assert_eq!(mention_of("get", &[("get2", "get2"), ("put", "put")]).unwrap(), "or 2 others");
    }
}
