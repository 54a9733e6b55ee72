//! The functions or the modules that some patterns name.

use globset::{Glob, GlobSet};

pub struct Choice(GlobSet);

impl Choice {
    /// A pattern that is no valid glob, such as `operator[`, stands for itself.
    pub fn new(patterns: &[String]) -> Choice {
        let literal = |pattern: &String| Glob::new(&globset::escape(pattern));
        let globs = patterns.iter().flat_map(|it| [Glob::new(it), literal(it)]).flatten();
        Choice(GlobSet::new(globs).unwrap_or_default())
    }

    /// `libm` and `libm.so` both stand for `/usr/lib/libm.so.6`.
    pub fn has_module(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        let mut stems = name.match_indices('.').map(|(at, _)| &name[..at]);
        self.has(path, name) || stems.any(|stem| self.has(stem, stem))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// `name` is the symbol demangled, and may be given with or without its parameters.
    pub fn has(&self, symbol: &str, name: &str) -> bool {
        let bare = name.split_once('(').map_or(name, |(bare, _)| bare);
        [symbol, name, bare].iter().any(|it| self.0.is_match(it))
    }
}
