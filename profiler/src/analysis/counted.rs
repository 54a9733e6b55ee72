//! Which functions have a count of their calls.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{CountedOnly, Function, ModuleId, Process, Profile};

#[derive(Default)]
pub struct Counted {
    pub modules: FxHashSet<ModuleId>,
    /// The patterns of `--count`, if every run had some.
    pub patterns: Vec<String>,
    only: Option<CountedOnly>,
    /// One run counted calls that another made and did not count.
    pub is_uneven: bool,
}

impl Counted {
    pub fn in_processes(profile: &Profile, processes: &[&Process]) -> Counted {
        let mut counted = Counted::default();
        let mut by_run = FxHashMap::<_, bool>::default();
        for process in processes {
            counted.modules.extend(&process.counted);
            for module in process.executables.iter().chain(&process.counted) {
                *by_run.entry((*module, process.run)).or_default() |=
                    process.counted.contains(module);
            }
        }
        let mut ways = FxHashMap::default();
        for ((module, run), was_counted) in by_run {
            let way = was_counted.then(|| FxHashSet::from_iter(&profile[run].chosen));
            counted.is_uneven |= *ways.entry(module).or_insert_with(|| way.clone()) != way;
        }

        let counting = processes.iter().filter(|process| !process.counted.is_empty());
        let patterns = counting.clone().map(|process| &profile[process.run].chosen);
        if patterns.clone().all(|patterns| !patterns.is_empty()) {
            counted.patterns = patterns.flatten().cloned().collect();
            counted.patterns.sort();
            counted.patterns.dedup();
            let timed = BTreeSet::from_iter(counting.flat_map(|it| &profile[it.run].timed));
            let timed = Vec::from_iter(timed.into_iter().cloned());
            counted.only = Some(CountedOnly::new(&counted.patterns, &timed));
        }
        counted
    }

    /// Whether its calls would be known, were it in a module that was counted.
    pub fn could_have(&self, function: &Function) -> bool {
        function.instrumented
            && !self.modules.is_empty()
            && self.only.as_ref().is_none_or(|only| only.has(&function.symbol, &function.name))
    }

    pub fn has(&self, function: &Function) -> bool {
        self.modules.contains(&function.module) && self.could_have(function)
    }
}
