//! The notes that follow from a recording as a whole.

use std::collections::{BTreeSet, HashSet};

use super::source::Source;
use super::{Options, advice};
use crate::count::Engine;
use crate::instrument::FunctionFilter;
use crate::profile::Choice;
use crate::replay::{Gap, Measurements, Note, Scope};
use crate::sample::{Losses, Visibility};
use crate::symbolize::demangle;
use crate::target::files::Code;

pub fn about_samples(
    measurements: &mut Measurements,
    source: &Source,
    losses: Losses,
    scope: Scope,
    engine: Engine,
) {
    let in_threads: u64 = measurements.threads.iter().map(|thread| thread.cpu_ns).sum();
    let others: u64 = measurements.processes.iter().map(|row| row.other_cpu_ns).sum();
    let total = in_threads + others + measurements.run.other_cpu_ns;
    let unsampled = total.saturating_sub(measurements.sampled_ns().iter().sum());
    let is_notable = unsampled > (total / 20).max(20_000_000);
    let has_waits = measurements.run.has_waits;
    let notes = match source {
        Source::Perf(perf) => {
            let switches_only = has_waits && perf.visibility != Visibility::Everything;
            vec![
                switches_only.then_some(Note::WaitsWithoutRoot),
                (switches_only && losses.samples > 0).then_some(Note::LostSwitches),
                (losses.wait_stacks_ns > 20_000_000).then_some(Note::LostWaitStacks),
                (losses.waits_ns > 0).then_some(Note::LostWaits(losses.waits_ns)),
                (losses.nested_waits_ns > 0).then_some(Note::NestedWaits(losses.nested_waits_ns)),
                (perf.visibility == Visibility::UserTime && is_notable)
                    .then_some(Note::NoSystemTime),
                (perf.visibility == Visibility::LongThreads && is_notable)
                    .then_some(Note::NoShortThreads),
                (losses.late_cpus > 0).then_some(Note::LateCpu),
                losses.has_missed_cpus.then_some(Note::MissedCpus),
                (losses.records > 0).then_some(Note::LostRecords(losses.records)),
            ]
        }
        Source::Timers(timers) => {
            measurements
                .caveats
                .notes
                .extend(timers.obstacles().into_iter().map(Note::TimerStopped));
            vec![
                has_waits.then_some(Note::WaitsWithoutPerf),
                is_notable.then_some(Note::TimersMissed),
                timers.has_thread_in_step().then_some(Note::InStepWithTick),
                (losses.records > 0).then_some(Note::LostNews(losses.records)),
            ]
        }
        Source::None(why) => vec![
            has_waits.then_some(Note::WaitsWithoutPerf),
            Some(Note::NoSamples(why.clone())),
            (scope != Scope::Launched).then_some(Note::ChildrenNeedPerf),
        ],
    };
    measurements.caveats.notes.extend(notes.into_iter().flatten());
    if losses.has_missed_cpus && engine != Engine::None {
        measurements.caveats.miss(Gap::LostRecords, []);
    }
}

/// Tells the run what is known of its processes, in words. `images` are the files that it refers to.
pub fn sum_up(
    measurements: &mut Measurements,
    options: &Options,
    scope: Scope,
    filter: &FunctionFilter,
    images: &[Code],
) {
    let engine = options.engine;
    let Measurements { run, processes, caveats, .. } = measurements;
    processes.iter().for_each(|row| caveats.add(&row.caveats));
    let engines: BTreeSet<_> = processes.iter().flat_map(|row| &row.engines).collect();
    run.engines = engines.into_iter().map(|engine| engine.name()).collect();
    run.other_cpu_ns += processes.iter().map(|row| row.other_cpu_ns).sum::<u64>();
    run.calls_missing = !caveats.gaps.is_empty();
    run.amounts_missing =
        filter.plans.counts_instructions && (run.calls_missing || run.lost_calls > 0);
    let hosts = processes.iter().filter(|row| row.counts_for_children);
    let hosts = HashSet::<_>::from_iter(hosts.map(|row| row.pid));
    if processes.iter().any(|row| hosts.contains(&row.parent_pid)) {
        caveats.notes.insert(Note::CallsWithParent);
    }

    let has_pg =
        images.iter().any(|code| code.instrumented) || processes.iter().any(|row| row.has_pg);
    // gdb, for one, calls monstartup only if it is told to.
    if !images.iter().any(|code| code.instrumented) {
        caveats.notes.remove(&Note::DrivesProfiler);
    }
    let has_file = |pattern: &&String| {
        let choice = Choice::new(std::slice::from_ref(pattern));
        images.iter().any(|code| choice.has_module(&code.path))
    };
    let unmatched =
        Vec::from_iter(options.modules.iter().filter(|pattern| !has_file(pattern)).cloned());
    let why_uncounted = if run.calls_missing || engine == Engine::None {
        None
    } else if !unmatched.is_empty() {
        Some(Note::NoSuchModule(unmatched))
    } else if !run.chosen.is_empty() {
        run.engines.is_empty().then_some(Note::NothingChosen)
    } else if has_pg || !run.timed.is_empty() {
        None
    } else {
        Some(advice::without_pg(measurements, images))
    };
    let Measurements { run, caveats, .. } = measurements;
    caveats.notes.extend(why_uncounted);
    let is_idle = |pattern: &String| !filter.has_found(pattern) && !run.timed.contains(pattern);
    let (idle, found): (Vec<_>, Vec<_>) = run.chosen.iter().cloned().partition(is_idle);
    if !found.is_empty() {
        caveats.notes.insert(Note::OnlyChosen(found));
        caveats.notes.extend((!idle.is_empty()).then_some(Note::NotChosen(idle)));
    }
    if scope == Scope::Machine {
        // Most programs on a machine match no pattern, and in most intervals some function has no call.
        caveats.notes.retain(|note| !note.is_about_nothing_counted());
    }
    let demangled = |note| match note {
        Note::LateCallers(symbol) => Note::LateCallers(demangle(&symbol)),
        other => other,
    };
    caveats.notes = std::mem::take(&mut caveats.notes).into_iter().map(demangled).collect();
    run.notes = caveats.sentences().collect();
}
