//! Holding the counts against the samples, which come by another way. This finds calls that were
//! lost for a reason that nothing else knows.
//!
//! A function that was sampled, must have been entered during the recording, calls mcount and has no call is
//! a gap, whatever the cause. In a launch, so is a thread that was sampled as it counted, and has no call of
//! its own.

use std::collections::{BTreeMap, HashSet};

use crate::elf::Symbol;
use crate::instrument::FunctionFilter;
use crate::profile::{ElfAddr, Thread};
use crate::replay::{ArcKey, Gap, Measurements, Note, ProcessRow};
use crate::target::files::Files;
use crate::target::space::Place;

/// A thread can be sampled once in the one call that its end, or the interval's, cuts short.
const ENOUGH_SAMPLES: u32 = 2;

/// A launched thread whose birth the agent has not seen may count in its creator's table, where the two can lose each
/// other's calls. Notes a gap for each thread that was seen counting, and has no call of its own.
pub fn check_threads(measurements: &mut Measurements) {
    let Measurements { threads, processes, arcs, executions, .. } = measurements;
    // The calls of a process's later threads bear no tid, and nor do those of a child that shares its memory.
    let mut with_calls = HashSet::new();
    for thread in arcs.keys().map(|arc| arc.thread).chain(executions.keys().map(|key| key.thread)) {
        let Thread { process, tid, .. } = threads[thread.index()];
        with_calls.insert((processes[process.index()].pid, tid));
    }
    for (thread, &samples) in &measurements.counting_samples {
        let Thread { process, tid, .. } = threads[thread.index()];
        let ProcessRow { pid, parent_pid, caveats, .. } = &mut processes[process.index()];
        let has_calls =
            [(*pid, tid), (*pid, 0), (*parent_pid, 0)].iter().any(|ids| with_calls.contains(ids));
        if samples >= ENOUGH_SAMPLES
            && !has_calls
            && !measurements.has_pooled_calls
            && caveats.gaps.is_empty()
        {
            caveats.miss(Gap::SharedTable, []);
        }
    }
}

/// Notes a gap for each function that samples show to have been called, and that has no call.
pub fn check(measurements: &mut Measurements, files: &Files, filter: &FunctionFilter) {
    if measurements.caveats.notes.contains(&Note::SwitchesDropped) {
        return;
    }
    // By the function's start: the function, and its samples in each process.
    let mut unheard = BTreeMap::new();
    for (entry, (row, samples)) in std::mem::take(&mut measurements.entries) {
        let code = entry.place.code;
        let process = entry.process.filter(|_| !measurements.has_pooled_calls);
        let image = files.get(code);
        // An old glibc's mcount has no unwind rules, and a sample in it can seem to be the caller's.
        let is_counting = |symbol: &Symbol| {
            image
                .entry(symbol.addresses.clone())
                .is_some_and(|prologue| entry.place.address < prologue.callee)
        };
        if let Some(function) = image
            .function_at(entry.place.address)
            .filter(|symbol| !entry.must_be_counting || is_counting(symbol))
        {
            let start = Place { code, address: ElfAddr(function.addresses.start) };
            let (_, processes) = unheard.entry(start).or_insert((function, BTreeMap::new()));
            processes.entry(process).or_insert((row, 0)).1 += samples;
        }
    }
    for &ArcKey { thread, callee, .. } in measurements.arcs.keys() {
        if let Some((start, (function, processes))) = unheard.range_mut(..=callee).next_back()
            && start.code == callee.code
            && function.addresses.contains(&callee.address.0)
        {
            processes.remove(&None);
            processes.remove(&Some(measurements.threads[thread.index()].process));
        }
    }
    for (start, (function, processes)) in unheard {
        for (row, _) in processes.into_values().filter(|&(_, samples)| samples >= ENOUGH_SAMPLES) {
            let row = &mut measurements.processes[row.index()];
            // A gap whose cause is known explains these too.
            let is_explained = row.caveats.gaps.keys().any(|gap| *gap != Gap::Contradicted);
            if !is_explained
                && row.counted.contains(&start.code)
                && files.get(start.code).calls_counter(function.addresses.clone())
                && filter.counts(&files.get(start.code), &function)
            {
                row.caveats.miss(Gap::Contradicted, [&*crate::symbolize::demangle(&function.name)]);
            }
        }
    }
}
