//! The functions or the modules that some patterns name.

use globset::{Glob, GlobSet};

use super::signature::Signature;

pub struct Choice {
    globs: GlobSet,
    patterns: Vec<String>,
}

impl Choice {
    /// A pattern that is no valid glob, such as `operator[`, stands for itself.
    pub fn new(patterns: &[String]) -> Choice {
        let literal = |pattern: &String| Glob::new(&globset::escape(pattern));
        let globs = patterns.iter().flat_map(|it| [Glob::new(it), literal(it)]).flatten();
        Choice { globs: GlobSet::new(globs).unwrap_or_default(), patterns: patterns.into() }
    }

    /// `libm` and `libm.so` both stand for `/usr/lib/libm.so.6`.
    pub fn has_module(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        let mut stems = name.match_indices('.').map(|(at, _)| &name[..at]);
        self.has(path, name) || stems.any(|stem| self.has(stem, stem))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.globs.is_match(text)
    }

    /// `name` is the symbol demangled, and may be given with or without its parameters.
    ///
    /// Profiles keep only the patterns of `--count`, so what this matches must never change.
    pub fn has(&self, symbol: &str, name: &str) -> bool {
        let bare = name.split_once('(').map_or(name, |(bare, _)| bare);
        [symbol, name, bare].iter().any(|it| self.is_match(it))
    }

    /// A pattern may leave out a name's outer scopes, its types and the suffix of a clone. A return type is
    /// no part of the name, so that `std::*` does not match a function for returning a `std::string`.
    pub fn has_function(&self, symbol: &str, name: &str) -> bool {
        let Signature { scopes, qualified, .. } = Signature::of(name);
        let (mut bare, mut typed) = (String::new(), String::new());
        let mut outwards = scopes.iter().rev();
        self.patterns.iter().any(|it| it == name)
            || [symbol, qualified].iter().any(|it| self.is_match(it))
            || outwards.any(|scope| {
                let colons = if bare.is_empty() { "" } else { "::" };
                bare = [scope.stem, colons, &bare].concat();
                typed = [scope.stem, scope.arguments, colons, &typed].concat();
                // The standard library of Rust has names like `<std::fs::File as Read>::read`.
                self.is_match(bare.trim_start_matches('<')) || self.is_match(&typed)
            })
    }
}

/// The functions that a recording with `--count` has counts for. Those of `--latency` are among them.
pub struct CountedOnly {
    chosen: Choice,
    timed: Choice,
}

impl CountedOnly {
    pub fn new(chosen: &[String], timed: &[String]) -> CountedOnly {
        CountedOnly { chosen: Choice::new(chosen), timed: Choice::new(timed) }
    }

    pub fn has(&self, symbol: &str, name: &str) -> bool {
        self.chosen.has(symbol, name) || self.timed.has_function(symbol, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_by_each_name_that_one_would_type() {
        let name = "std::string shop::(anonymous namespace)::Till<int>::add<long>(long) const [clone .isra.0]";
        let has = |pattern: &str| Choice::new(&[pattern.into()]).has_function("_ZN4shopE", name);
        for pattern in [
            name,
            "_ZN4shopE",
            "add",
            "add<long>",
            "Till::add",
            "Till<int>::*",
            "shop::Till::add",
            "shop::*",
        ] {
            assert!(has(pattern), "{pattern}");
        }
        for pattern in ["std::*", "ad", "Till", "shop::add", "add<int>", "long"] {
            assert!(!has(pattern), "{pattern}");
        }
    }
}
