//! The functions of `--latency`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use iced_x86::FlowControl;

use super::selection::refuse_unmatched;
use super::stubs::Plans;
use super::{Selected, Selector};
use crate::elf::Symbol;
use crate::profile::ElfAddr;
use crate::target::files::{Code, CodeId};
use crate::x86::decode;

/// Each takes 22 KiB in every thread, all of which is read for each slice of time.
pub const MOST_TIMED: usize = 64;

#[derive(Default)]
struct Found {
    by_file: HashMap<CodeId, Arc<[Selected]>>,
    /// The patterns that have matched.
    matched: BTreeSet<String>,
    /// The addresses of the uprobes that time them.
    probes: HashMap<CodeId, BTreeSet<u64>>,
}

pub struct TimedFunctions {
    pub patterns: Vec<String>,
    selector: Selector,
    found: Mutex<Found>,
}

fn check_count(count: usize) -> Result<()> {
    ensure!(
        count <= MOST_TIMED,
        "--latency matches {count} functions, and at most {MOST_TIMED} can be timed\n  Give a narrower pattern."
    );
    Ok(())
}

impl TimedFunctions {
    pub fn new(patterns: &[String], demangle: fn(&str) -> String) -> TimedFunctions {
        let selector = Selector::new(patterns, demangle);
        TimedFunctions { patterns: patterns.into(), selector, found: Mutex::default() }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All in a file that the patterns match, in order of address.
    fn matches(&self, code: &Code) -> Arc<[Selected]> {
        if self.patterns.is_empty() || !Plans::concern(code) {
            return Arc::default();
        }
        let Found { by_file, matched, .. } = &mut *self.found();
        let select = || {
            let mut functions = self.selector.select(code);
            functions.retain(|function| !function.symbol.guessed);
            matched.extend(functions.iter().flat_map(|function| function.patterns.clone()));
            functions.into()
        };
        Arc::clone(by_file.entry(code.id).or_insert_with(select))
    }

    /// The timed functions of a file, in order of address. A file that has too many has none, and is counted as ever.
    pub fn of(&self, code: &Code) -> Arc<[Selected]> {
        Some(self.matches(code))
            .filter(|functions| functions.len() <= MOST_TIMED)
            .unwrap_or_default()
    }

    /// How many of a file's functions match, if that is too many.
    pub fn too_many_in(&self, code: &Code) -> Option<usize> {
        Some(self.matches(code).len()).filter(|&count| count > MOST_TIMED)
    }

    /// Whether uprobes time the function in some process.
    pub(super) fn is_probed(&self, code: &Code, function: &Symbol) -> bool {
        let found = self.found();
        let probes = found.probes.get(&code.id);
        probes.is_some_and(|probes| probes.range(function.addresses.clone()).next().is_some())
    }

    /// If anything is timed, the first instruction of each function that leaves others without a return.
    pub fn escapes(&self, code: &Code) -> Vec<ElfAddr> {
        const NAMES: [&str; 8] = [
            "_Unwind_RaiseException",
            "_Unwind_ForcedUnwind",
            "longjmp",
            "siglongjmp",
            "__libc_siglongjmp",
            "__longjmp_chk",
            "setcontext",
            // It may be given the stack of a coroutine that was abandoned.
            "makecontext",
        ];
        if self.patterns.is_empty() || !Plans::concern(code) {
            return Vec::new();
        }
        let functions = code.symbols().iter().filter(|symbol| NAMES.contains(&&*symbol.name));
        functions.filter_map(|function| Some(code.plain_entry(function)?.probe)).collect()
    }

    pub(super) fn retain(&self, keep: impl Fn(CodeId) -> bool) {
        let Found { by_file, probes, .. } = &mut *self.found();
        by_file.retain(|&id, _| keep(id));
        probes.retain(|&id, _| keep(id));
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
        check_count(files.into_iter().map(|code| self.matches(code).len()).sum())
    }

    /// Fails if a pattern has matched nothing in the files so far, or if one of those has too many.
    pub fn check_matched(&self) -> Result<()> {
        let found = self.found();
        check_count(found.by_file.values().map(|functions| functions.len()).max().unwrap_or(0))?;
        let unmatched = self.patterns.iter().filter(|&pattern| !found.matched.contains(pattern));
        refuse_unmatched("--latency", unmatched)
    }
}

impl Default for TimedFunctions {
    fn default() -> TimedFunctions {
        TimedFunctions::new(&[], str::to_owned)
    }
}
