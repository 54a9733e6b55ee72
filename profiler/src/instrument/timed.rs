//! The functions of `--latency`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use iced_x86::FlowControl;

use super::stubs::Plans;
use crate::elf::Symbol;
use crate::profile::{Choice, ElfAddr};
use crate::target::files::{Code, CodeId};
use crate::x86::decode;

/// Each takes 22 KiB in every thread, all of which is read for each slice of time.
const MOST: usize = 64;

#[derive(Default)]
struct Found {
    by_file: HashMap<CodeId, Arc<[Symbol]>>,
    /// For each pattern.
    has_matched: Vec<bool>,
    /// The addresses of the uprobes that time them.
    probes: HashMap<CodeId, BTreeSet<u64>>,
}

pub struct TimedFunctions {
    pub patterns: Vec<String>,
    choices: Vec<Choice>,
    demangle: fn(&str) -> String,
    found: Mutex<Found>,
}

impl TimedFunctions {
    pub fn new(patterns: &[String], demangle: fn(&str) -> String) -> TimedFunctions {
        let found = Found { has_matched: vec![false; patterns.len()], ..Found::default() };
        TimedFunctions {
            patterns: patterns.into(),
            choices: patterns.chunks(1).map(Choice::new).collect(),
            demangle,
            found: Mutex::new(found),
        }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those of a file, in order of address.
    pub fn of(&self, code: &Code) -> Arc<[Symbol]> {
        if self.patterns.is_empty() || !Plans::concern(code) {
            return Arc::default();
        }
        let Found { by_file, has_matched, .. } = &mut *self.found();
        if let Some(known) = by_file.get(&code.id) {
            return Arc::clone(known);
        }
        let resolvers = code.ifunc_resolvers();
        let is_timed = |symbol: &&Symbol| {
            if symbol.guessed || symbol.is_part() || resolvers.contains(&symbol.addresses.start) {
                return false;
            }
            let names = code.symbols().names_of(symbol).map(|it| (it, (self.demangle)(it)));
            let names = Vec::from_iter(names);
            let has =
                |it: &Choice| names.iter().any(|(symbol, name)| it.has_function(symbol, name));
            let verdicts = self.choices.iter().map(has);
            let note = |(is_it, has): (bool, &mut bool)| {
                *has |= is_it;
                is_it
            };
            verdicts.zip(has_matched.iter_mut()).map(note).fold(false, |any, is_it| any | is_it)
        };
        let functions = code.symbols().iter().filter(is_timed).cloned().collect();
        Arc::clone(by_file.entry(code.id).or_insert(functions))
    }

    /// If anything is timed, the first instruction of each function that leaves others without a return.
    pub fn escapes(&self, code: &Code) -> Vec<ElfAddr> {
        const NAMES: [&str; 7] = [
            "_Unwind_RaiseException",
            "_Unwind_ForcedUnwind",
            "longjmp",
            "siglongjmp",
            "__libc_siglongjmp",
            "__longjmp_chk",
            "setcontext",
        ];
        if self.patterns.is_empty() || !Plans::concern(code) {
            return Vec::new();
        }
        let functions = code.symbols().iter().filter(|it| NAMES.contains(&&*it.name));
        functions.filter_map(|it| Some(code.plain_entry(it)?.probe)).collect()
    }

    pub(super) fn add_probe(&self, code: &Code, address: ElfAddr) {
        self.found().probes.entry(code.id).or_default().insert(address.0);
    }

    /// Whether a thread at this address is at one of their uprobes, or has just been stepped over it.
    pub fn is_at_probe(&self, code: &Code, ElfAddr(address): ElfAddr) -> bool {
        let found = self.found();
        let probe =
            found.probes.get(&code.id).and_then(|probes| probes.range(..=address).next_back());
        probe.is_some_and(|&probe| {
            let bytes = code.read(probe..probe + 15);
            let it = decode(&bytes, probe).decode();
            address <= it.next_ip()
                && (address <= probe + 1 || it.flow_control() != FlowControl::Return)
        })
    }

    /// Whether a thread may have been stepped to this address from a probe on a `ret`.
    pub fn may_follow_probe(&self, code: &Code, address: ElfAddr) -> bool {
        !self.found().probes.is_empty() && code.follows_call(address)
    }

    /// Fails if these files have too many.
    pub fn check<'a>(&self, files: impl IntoIterator<Item = &'a Code>) -> Result<()> {
        let count: usize = files.into_iter().map(|code| self.of(code).len()).sum();
        ensure!(
            count <= MOST,
            "--latency matches {count} functions, and at most {MOST} can be timed\n  Give a narrower pattern."
        );
        Ok(())
    }

    /// Fails if a pattern has matched nothing in the files so far.
    pub fn check_matched(&self) -> Result<()> {
        let found = self.found();
        let unmatched = self.patterns.iter().zip(&found.has_matched).filter(|it| !it.1);
        let unmatched = Vec::from_iter(unmatched.map(|it| it.0.as_str()));
        ensure!(
            unmatched.is_empty(),
            "no function matches --latency {}\n  `nm -C` lists a program's functions; one that was inlined \
             everywhere is not among them, and a stripped program needs its debug file beside it. For \
             glibc's string and maths functions, name a variant, as in '__strlen_*'. Quote the pattern, so that the shell leaves it alone.",
            unmatched.join(" or ")
        );
        Ok(())
    }
}

impl Default for TimedFunctions {
    fn default() -> TimedFunctions {
        TimedFunctions::new(&[], str::to_owned)
    }
}
