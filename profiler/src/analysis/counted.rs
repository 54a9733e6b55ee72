//! Which functions have a count of their calls.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{Function, ModuleId, Process, Profile};

#[derive(Default)]
pub struct Counted {
    pub modules: FxHashSet<ModuleId>,
    /// The patterns of `--count`, if every run had some.
    pub patterns: Vec<String>,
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
        let patterns = counting.map(|process| &profile[process.run].chosen);
        if patterns.clone().all(|patterns| !patterns.is_empty()) {
            counted.patterns = patterns.flatten().cloned().collect();
            counted.patterns.sort();
            counted.patterns.dedup();
        }
        counted
    }

    pub fn has(&self, function: &Function) -> bool {
        let is_chosen = || function.chosen_by.iter().any(|pattern| self.patterns.contains(pattern));
        self.modules.contains(&function.module)
            && function.instrumented
            && (self.patterns.is_empty() || is_chosen())
    }
}
