//! The functions or the modules that some patterns name.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use globset::{Glob, GlobSet};

use super::signature::{ANONYMOUS, Signature};
use super::{Function, Profile};

pub struct Choice {
    globs: GlobSet,
    patterns: Vec<String>,
}

impl Choice {
    /// A pattern that is no valid glob, such as `operator[`, stands for itself.
    pub fn new(patterns: &[String]) -> Choice {
        let literal = |pattern: &String| Glob::new(&globset::escape(pattern));
        let globs =
            patterns.iter().flat_map(|pattern| [Glob::new(pattern), literal(pattern)]).flatten();
        Choice { globs: GlobSet::new(globs).unwrap_or_default(), patterns: patterns.into() }
    }

    /// `libm` and `libm.so` both stand for `/usr/lib/libm.so.6`.
    pub fn has_module(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        let mut stems = name.match_indices('.').map(|(at, _)| &name[..at]);
        self.is_match(path) || self.is_match(name) || stems.any(|stem| self.is_match(stem))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.globs.is_match(text)
    }

    /// Whether it has the function by any of its names.
    pub fn has_any_name(&self, function: &Function) -> bool {
        function.names().any(|(symbol, name)| self.has_function(symbol, name))
    }

    /// `name` is the symbol demangled. A pattern may leave out a name's outer scopes, its types and the suffix
    /// of a clone. A return type is no part of the name, so that `std::*` does not match a function for returning
    /// a `std::string`.
    pub fn has_function(&self, symbol: &str, name: &str) -> bool {
        let Signature { scopes, qualified, .. } = Signature::of(name);
        let unsuffixed = symbol.split_once('.').filter(|_| symbol.starts_with("_Z"));
        if self.patterns.iter().any(|pattern| pattern == name)
            || self.is_match(symbol)
            || unsuffixed.is_some_and(|(original, _)| self.is_match(original))
            || self.is_match(qualified)
        {
            return true;
        }
        let (mut bare, mut typed) = (String::new(), String::new());
        let parameters = scopes.last().map_or("", |function| function.parameters);
        for scope in scopes.iter().rev() {
            let colons = if bare.is_empty() { "" } else { "::" };
            bare = [scope.stem, colons, &bare].concat();
            typed = [scope.stem, scope.arguments, colons, &typed].concat();
            // The standard library of Rust has names like `<std::fs::File as Read>::read`.
            if self.is_match(bare.trim_start_matches('<')) || self.is_match(&typed) {
                return true;
            }
            let is_typed_out = |pattern: &String| pattern.strip_suffix(parameters) == Some(&typed);
            if self.patterns.iter().any(is_typed_out) {
                return true;
            }
        }
        // The scopes leave out an anonymous namespace, which a pattern may name all the same.
        if !qualified.contains(ANONYMOUS) {
            return false;
        }
        let Some(last) = scopes.last() else { return false };
        let with_arguments =
            qualified.strip_suffix(last.qualifiers).and_then(|rest| rest.strip_suffix(parameters));
        let with_arguments = with_arguments.unwrap_or(qualified);
        let without = with_arguments.strip_suffix(last.arguments).unwrap_or(with_arguments);
        let outside_brackets = &without[..without.find('<').unwrap_or(without.len())];
        let starts = outside_brackets.match_indices(ANONYMOUS).map(|(at, _)| at);
        [0].into_iter()
            .chain(starts)
            .any(|at| self.is_match(&without[at..]) || self.is_match(&with_arguments[at..]))
    }
}

impl Profile {
    /// Version 0.1 kept only the patterns of `--count`, and its readers matched them again. This does that once, in
    /// the way that they did.
    pub fn list_chosen_functions(&mut self) -> Result<()> {
        const MOST_PAIRS: usize = 32 << 20;
        let (mut chosen, mut timed) = (BTreeSet::new(), BTreeSet::new());
        for run in self.runs.iter_mut().filter(|run| !run.lists_chosen && !run.chosen.is_empty()) {
            run.lists_chosen = true;
            chosen.extend(run.chosen.iter().cloned());
            timed.extend(run.timed.iter().cloned());
        }
        let pairs = chosen.len().saturating_mul(self.functions.len());
        ensure!(pairs <= MOST_PAIRS, "it has too many patterns of --count for so many functions");
        for pattern in chosen {
            let choice = Choice::new(std::slice::from_ref(&pattern));
            let is_timed = timed.contains(&pattern);
            for Function { symbol, name, chosen_by, .. } in &mut self.functions {
                let bare = name.split_once('(').map_or(&**name, |(bare, _)| bare);
                if [symbol, name, bare].iter().any(|text| choice.is_match(text))
                    || is_timed && choice.has_function(symbol, name)
                {
                    chosen_by.push(pattern.clone());
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_profile_keeps_the_functions_that_its_patterns_chose_then() {
        let mut profile = crate::profile::generate::run_of_one_process(0, 0, &[1]);
        let named = |name: &str| Function { name: name.into(), ..profile.functions[0].clone() };
        profile.functions = ["add(int)", "till::add(int)", "till::pay(int)"].map(named).into();
        profile.runs[0].chosen = vec!["add".into(), "pay".into()];
        profile.runs[0].timed = vec!["pay".into()];
        profile.list_chosen_functions().unwrap();
        let patterns = Vec::from_iter(profile.functions.iter().map(|row| row.chosen_by.concat()));
        assert_eq!(patterns, ["add", "", "pay"]);
    }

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
            "add<long>(long)",
            "(anonymous namespace)::Till<int>::add",
            "shop::(anonymous namespace)::*",
        ] {
            assert!(has(pattern), "{pattern}");
        }
        for pattern in ["std::*", "ad", "Till", "shop::add", "add<int>", "long", "add<long>(int)"] {
            assert!(!has(pattern), "{pattern}");
        }
    }
}
