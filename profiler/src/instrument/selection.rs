//! The functions of a file that the patterns of `--count` or `--latency` name.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::elf::{Image, Symbol};
use crate::profile::{Choice, ElfAddr};

#[derive(Clone)]
pub struct Selected {
    pub symbol: Symbol,
    /// The patterns that match it.
    pub patterns: Vec<String>,
    /// If it is a variant of an ifunc, and was asked for only as that: the ifunc's name.
    pub asked_as: Option<String>,
}

/// Fails if there are any such patterns of this option.
pub(super) fn refuse_unmatched<'a>(
    option: &str,
    patterns: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let unmatched = Vec::from_iter(patterns.map(String::as_str));
    ensure!(
        unmatched.is_empty(),
        "no function matches {option} {}\n  `nm -C` lists a program's functions; one that was inlined \
         everywhere is not among them, and a stripped program needs its debug file beside it. \
         Quote the pattern, so that the shell leaves it alone.",
        unmatched.join(" or ")
    );
    Ok(())
}

/// Whether the pattern is a function's name with its place, as reports show one of a library or one of several
/// namesakes: `step (libm.so)`, `step (libm.so+0x1130)`, or that place alone.
fn is_shown_as(pattern: &str, name: &str, file: &str, function: &Symbol) -> bool {
    let after_name = pattern.strip_prefix(name).and_then(|rest| rest.strip_prefix(" ("));
    let place = after_name.and_then(|rest| rest.strip_suffix(')'));
    let is_its_address = |place: &str| {
        let digits = place.strip_prefix(file).and_then(|rest| rest.strip_prefix("+0x"));
        digits.is_some_and(|digits| u64::from_str_radix(digits, 16) == Ok(function.addresses.start))
    };
    place == Some(file) || is_its_address(place.unwrap_or(pattern))
}

pub struct Selector {
    /// Each pattern, with the choice that it makes alone.
    choices: Vec<(String, Choice)>,
    any: Choice,
    demangle: fn(&str) -> String,
}

impl Selector {
    pub fn new(patterns: &[String], demangle: fn(&str) -> String) -> Selector {
        let alone =
            |pattern: &String| (pattern.clone(), Choice::new(std::slice::from_ref(pattern)));
        Selector {
            choices: patterns.iter().map(alone).collect(),
            any: Choice::new(patterns),
            demangle,
        }
    }

    /// The first of a function's names that a pattern matches, and the patterns that match any of them.
    fn matches(&self, image: &Image, function: &Symbol) -> Option<(String, Vec<String>)> {
        let (mut first, mut patterns) = (None, Vec::new());
        for symbol in image.symbols().names_of(function) {
            let name = (self.demangle)(symbol);
            let is_shown = |pattern: &str| is_shown_as(pattern, &name, image.name(), function);
            if !self.any.has_function(symbol, &name)
                && !self.choices.iter().any(|(pattern, _)| is_shown(pattern))
            {
                continue;
            }
            for (pattern, choice) in &self.choices {
                let is_match = choice.has_function(symbol, &name) || is_shown(pattern);
                if is_match && !patterns.contains(pattern) {
                    patterns.push(pattern.clone());
                }
            }
            first.get_or_insert(name);
        }
        Some((first?, patterns))
    }

    /// The functions that reports name for their file and their address, as `postgres+0x472280`. Only a pattern with
    /// a plus sign is tried on those, so that `*` means the functions that `nm` lists.
    fn nameless(&self, image: &Image) -> Vec<Symbol> {
        if !self.choices.iter().any(|(pattern, _)| pattern.contains('+')) {
            return Vec::new();
        }
        let unnamed = image.cfi().functions().filter(|function| {
            image
                .symbols()
                .containing(function.start)
                .is_none_or(|symbol| symbol.guessed && symbol.addresses.start != function.start)
        });
        unnamed.filter_map(|function| image.function_at(ElfAddr(function.start))).collect()
    }

    /// In order of address. An ifunc's symbol is that of its resolver, which only tells the loader what to call.
    /// So it stands for the variants among which that chooses.
    pub fn select(&self, image: &Image) -> Vec<Selected> {
        let resolvers = image.ifunc_resolvers();
        let (mut found, mut variants) = (BTreeMap::new(), Vec::new());
        let nameless = self.nameless(image);
        for symbol in image.symbols().iter().chain(&nameless).filter(|symbol| !symbol.is_part()) {
            let Some((name, patterns)) = self.matches(image, symbol) else { continue };
            if !resolvers.contains(&symbol.addresses.start) {
                let selected = Selected { symbol: symbol.clone(), patterns, asked_as: None };
                found.insert(symbol.addresses.start, selected);
                continue;
            }
            for start in image.ifunc_variants(symbol.addresses.clone()) {
                let variant = image.function_at(ElfAddr(start));
                if let Some(symbol) = variant.filter(|variant| variant.addresses.start == start) {
                    variants.push(Selected {
                        symbol,
                        patterns: patterns.clone(),
                        asked_as: Some(name.clone()),
                    });
                }
            }
        }
        for variant in variants {
            let known = found.entry(variant.symbol.addresses.start).or_insert(variant.clone());
            known.patterns.extend(variant.patterns);
            known.patterns.sort();
            known.patterns.dedup();
        }
        found.into_values().filter(|selected| !selected.symbol.is_part()).collect()
    }
}
