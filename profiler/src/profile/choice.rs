//! The functions that `--count` names.

use globset::{Glob, GlobSet};

pub struct Choice(GlobSet);

impl Choice {
    /// A pattern that is no valid glob, such as `operator[`, stands for itself.
    pub fn new(patterns: &[String]) -> Choice {
        let literal = |pattern: &String| Glob::new(&globset::escape(pattern));
        let globs = patterns.iter().flat_map(|it| [Glob::new(it), literal(it)]).flatten();
        Choice(GlobSet::new(globs).unwrap_or_default())
    }

    /// `name` is the symbol demangled, and may be given with or without its parameters.
    pub fn has(&self, symbol: &str, name: &str) -> bool {
        let bare = name.split_once('(').map_or(name, |(bare, _)| bare);
        [symbol, name, bare].iter().any(|it| self.0.is_match(it))
    }
}
