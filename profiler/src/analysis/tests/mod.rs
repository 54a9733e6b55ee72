mod check;
mod measures;
mod steering;
mod when;

use proptest::prelude::*;

use super::*;
use crate::profile::generate::{merged, profiles, run_of_one_process, seeded};
use crate::profile::{Merger, ThreadId};

fn whole(profile: &Profile) -> Totals {
    Totals::of(profile, &Selection::default(), false)
}

fn close(a: f64, b: f64) -> bool {
    (a - b).abs() < 1e-6
}

/// Profiles of three builds, from paths that differ, and of which some know less than others.
fn builds() -> impl Strategy<Value = Profile> {
    (profiles(), 0..3_u8, "/[ab]/program", any::<bool>()).prop_map(
        |(mut profile, build, path, knows)| {
            (profile.modules[0].build_id, profile.modules[0].path) = (vec![build], path);
            profile.functions[0].instrumented = knows;
            profile
        },
    )
}

/// Every measurement, with all that it refers to spelled out.
fn measurements(profile: &Profile) -> Vec<String> {
    let place = |at: &Location| {
        let function = &profile[at.function];
        let lines =
            Vec::from_iter(at.lines.iter().map(|line| (&profile[line.source], line.number)));
        format!("{:?}", (&profile[function.module].build_id, &function.symbol, at.address, lines))
    };
    let owner = |id: ThreadId| {
        let (thread, run) = (&profile[id], &profile[profile.run_of(id)]);
        (
            run,
            profile[thread.process].pid,
            thread.tid,
            &thread.name,
            thread.cpu_ns,
            thread.paused_ns,
        )
    };
    let arcs = profile.arcs.iter().map(|arc| {
        let ends = [arc.caller, arc.callee].map(|id| place(&profile[id]));
        format!("{:?}", (owner(arc.thread), ends, arc.count))
    });
    let stacks = profile.stacks.iter().map(|stack| {
        let path = Vec::from_iter(profile.walk(stack.leaf).map(place));
        format!("{:?}", (owner(stack.thread), path, stack.kind, stack.samples, stack.nanoseconds))
    });
    let threads = (0..profile.threads.len()).map(|at| format!("{:?}", owner(ThreadId::at(at))));
    sorted(arcs.chain(stacks).chain(threads))
}

fn sorted(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<_> = texts.collect();
    texts.sort();
    texts
}

/// As a gmon file would give it.
fn without_stacks(mut profile: Profile) -> Profile {
    profile.runs[0].estimated = true;
    profile.frames.iter_mut().for_each(|frame| frame.caller = None);
    profile
}

/// The tid, the seconds and the calls of each thread.
fn threads(profile: &Profile, totals: &Totals) -> Vec<(u32, f64, Option<u64>)> {
    totals.threads.iter().map(|row| (profile[row.id].tid, row.cpu_seconds, row.calls)).collect()
}

#[test]
fn a_thread_has_one_row_for_all_its_runs_under_its_newest_name() {
    let mut later = run_of_one_process(20, 5, &[7, 8]);
    later.threads[0].name = "renamed".into();
    let profile = merged([later, run_of_one_process(10, 5, &[7])]);
    let totals = whole(&profile);
    assert_eq!(threads(&profile, &totals), [(7, 2.0, Some(20)), (8, 1.0, Some(10))]);
    assert_eq!(profile[totals.threads[0].id].name, "renamed");
    assert_eq!(totals.process_count, 1);
}

#[test]
fn a_split_has_one_part_for_a_process_or_a_thread_that_is_in_several_runs() {
    let runs = [(10, 5, &[7][..]), (20, 5, &[7, 8]), (30, 25, &[7])];
    let profile = merged(runs.map(|(start, seen, tids)| run_of_one_process(start, seen, tids)));
    let calls = |by| -> Vec<_> {
        let all = Selection::default();
        all.split(&profile, by)
            .flat_map(|(_, part)| Totals::of(&profile, &part, false).calls)
            .collect()
    };
    assert_eq!(calls(Split::Process), [30, 10]);
    assert_eq!(calls(Split::Thread), [20, 10, 10]);
}

#[test]
fn an_idle_run_does_not_give_a_count_to_a_thread_whose_calls_are_known_only_by_process() {
    let [mut busy, mut idle] = [10, 20].map(|start| run_of_one_process(start, 5, &[7, 0]));
    busy.arcs.remove(0);
    idle.arcs.clear();
    let profile = merged([busy, idle]);
    assert_eq!(threads(&profile, &whole(&profile)), [(7, 2.0, None), (0, 0.0, Some(10))]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn seconds_add_up_and_no_total_exceeds_the_cpu_time(profile in profiles()) {
        let totals = whole(&profile);
        let own: f64 = totals.functions.iter().map(|row| row.self_cost).sum();
        let others = totals.overhead_seconds + totals.unsampled_seconds;
        prop_assert!(close(own + others, totals.cpu_seconds));
        prop_assert!(totals.functions.iter().all(|row| row.total_cost <= own + 1e-6));
        prop_assert!(totals.arcs.iter().all(|row| row.cost <= own + 1e-6));
    }

    #[test]
    fn the_threads_calls_add_up_to_the_whole(profile in profiles()) {
        let parts = Selection::default();
        let parts = parts.split(&profile, Split::Thread);
        let calls = parts.map(|(_, part)| Totals::of(&profile, &part, false).calls);
        let calls: Option<u64> = calls.sum();
        prop_assert_eq!(calls, Some(profile.arcs.iter().map(|arc| arc.count).sum()));
    }

    #[test]
    fn a_merge_is_the_sum_of_its_parts(a in profiles(), b in profiles()) {
        let mut merger = Merger::default();
        merger.add(a.clone());
        merger.add(b.clone());
        let sum = merger.finish().unwrap();
        prop_assert_eq!(&sum.functions, &a.functions);
        let [a, b, sum] = [&a, &b, &sum].map(whole);
        for row in &sum.functions {
            let parts = a.functions.iter().chain(&b.functions).filter(|part| part.id == row.id);
            prop_assert_eq!(row.calls, parts.clone().map(|part| part.calls).sum());
            prop_assert!(close(row.total_cost, parts.map(|part| part.total_cost).sum()));
        }
    }

    #[test]
    fn a_merge_keeps_every_measurement_in_any_order_and_grouping(
        a in builds(), b in builds(), c in builds(),
    ) {
        let truth = sorted([&a, &b, &c].into_iter().flat_map(measurements));
        let forwards = merged([a.clone(), b.clone(), c.clone()]);
        let nested = merged([c, merged([b, a])]);
        prop_assert_eq!(&measurements(&forwards), &truth);
        prop_assert_eq!(&measurements(&nested), &truth);
        let code = |sum: &Profile| {
            let all = sum.functions.iter().map(|function| (&sum[function.module], &function.symbol, function.instrumented));
            sorted(all.map(|row| format!("{row:?}")))
        };
        prop_assert_eq!(code(&forwards), code(&nested));
        prop_assert_eq!(forwards.functions.len(), 6 * forwards.modules.len());
    }

    #[test]
    fn a_narrowed_profile_has_the_figures_of_its_selection(
        a in profiles(), b in profiles(), tid in 7..10_u32, function in "f[0-5]",
    ) {
        let profile = merged([a, b]);
        let (functions, threads) = (vec![function], vec![tid.to_string()]);
        let filter = Filter { functions, threads, ..Filter::default() };
        let selection = filter.select(&profile, false).unwrap();
        let narrowed = selection.narrow(profile.clone());
        narrowed.validate().unwrap();
        let rows = whole(&narrowed).functions;
        for row in Totals::of(&profile, &selection, false).functions {
            let same = rows.iter().find(|other| other.id == row.id).unwrap();
            prop_assert_eq!(same.calls, row.calls);
            prop_assert!(close(same.self_cost, row.self_cost));
            prop_assert!(close(same.total_cost, row.total_cost));
        }
    }

    #[test]
    fn a_functions_lines_add_up_to_it(profile in profiles()) {
        let totals = whole(&profile);
        let ids: Vec<_> = totals.functions.iter().map(|row| row.id).collect();
        let lines = lines::lines(&profile, &Selection::default(), &totals, &ids);
        for row in &totals.functions {
            // A function that only waited has no line of CPU time.
            let lines = lines.get(&row.id).into_iter().flatten();
            prop_assert!(close(lines.clone().map(|line| line.self_cost).sum(), row.self_cost));
            let made: u64 = lines.flat_map(|line| &line.sites).filter_map(|site| site.calls).sum();
            let arcs = profile.arcs.iter().filter(|arc| profile[arc.caller].function == row.id);
            prop_assert_eq!(made, arcs.map(|arc| arc.count).sum::<u64>());
        }
    }

    #[test]
    fn estimates_make_no_time_and_lose_none(a in profiles(), b in profiles()) {
        for profile in [without_stacks(a.clone()), merged([without_stacks(a), b])] {
            let totals = whole(&profile);
            let all = totals.function_cost();
            prop_assert!(totals.is_estimated);
            prop_assert!(totals.functions.iter().all(|row| row.total_cost <= all + 1e-6));
            let row = |id| totals.functions.iter().find(|row| row.id == id).unwrap();
            let total = |id| row(id).total_cost;
            for arc in &totals.arcs {
                prop_assert!(arc.cost <= total(arc.caller).min(total(arc.callee)) + 1e-6);
            }
            prop_assert!(close(tree::tree(&profile, &Selection::default(), false, 0.0).0, all));
        }
    }

    #[test]
    fn a_function_that_was_not_chosen_has_no_count_to_compare(
        old in profiles(), mut new in profiles(),
    ) {
        new.runs[0].chosen = vec!["f[01]".into()];
        new.list_chosen_functions().unwrap();
        let (sides, filter) = ([(old, None), (new, None)], Filter::default());
        let comparison = diff::Comparison::of(sides, &filter, &Steering::default(), false).unwrap();
        for change in &comparison.functions {
            let is_chosen = ["f0()", "f1()"].contains(&&*change.name);
            prop_assert_eq!(change.calls.0.map(|calls| calls.is_some()), [true, is_chosen]);
        }
    }
}
