//! Measures and regions.

use proptest::prelude::*;

use super::whole;
use crate::analysis::regions::{self, RegionFilter};
use crate::analysis::tree::tree;
use crate::analysis::*;
use crate::profile::generate::{counted_loop, merged, profiles, seeded};
use crate::profile::{Coverage, CoverageId, MeasureId, ModuleId};

const INSTRUCTIONS: MeasureId = MeasureId(0);

fn walk(turns: u64) -> u64 {
    2 + 3 * turns
}

fn id(profile: &Profile, name: &str) -> FunctionId {
    FunctionId::at(profile.functions.iter().position(|function| function.name == name).unwrap())
}

fn executed(profile: &Profile, name: &str) -> Option<u64> {
    whole(profile).measures[0].of(profile, id(profile, name))
}

fn in_region(profile: Profile, pattern: &str) -> anyhow::Result<Profile> {
    let mut filter = RegionFilter::new(&[pattern.into()]);
    let part = filter.pass(profile)?;
    filter.finish().map(|()| part)
}

#[test]
fn a_function_has_its_instructions_or_none_where_they_were_not_counted() {
    let profile = &counted_loop(1000);
    assert_eq!(executed(profile, "walk"), Some(walk(400) + walk(1000)));
    assert_eq!(executed(profile, "other"), None);
    let totals = whole(profile);
    let measure = totals.main_measure().unwrap();
    assert_eq!(measure.total, Some(4 + walk(400) + walk(1000)));
    assert!(measure.is_exact && measure.uncounted_seconds == 1.0);
    assert_eq!(totals.threads[0].amounts, [measure.total, Some(399 + 999)]);
}

#[test]
fn a_sum_is_exact_only_if_each_run_counted_the_same_code() {
    let sum = merged([counted_loop(4), counted_loop(8)]);
    assert_eq!(executed(&sum, "walk"), Some(2 * walk(400) + walk(4) + walk(8)));
    assert!(whole(&sum).measures[0].is_exact);

    let [mut uncounted, mut lossy, mut partly] = [4, 4, 4].map(counted_loop);
    uncounted.forget_amounts();
    lossy.runs[0].amounts_missing = true;
    partly.coverages[0] = Coverage::new(INSTRUCTIONS, ModuleId(0), Some(0x1100..0x1300));
    partly.processes[0].coverages = vec![CoverageId(0)];
    assert_eq!(executed(&merged([counted_loop(4), partly.clone()]), "walk"), None);
    for other in [uncounted, lossy, partly] {
        assert!(!whole(&merged([counted_loop(4), other])).measures[0].is_exact);
    }
}

#[test]
fn a_region_is_chosen_by_its_function_or_its_pattern() {
    for pattern in ["measured", "meas*", "*ed"] {
        let part = &in_region(counted_loop(1000), pattern).unwrap();
        assert_eq!(executed(part, "walk"), Some(walk(1000)));
        assert_eq!((executed(part, "main"), whole(part).calls), (Some(0), Some(2)));
        assert_eq!(whole(part).cpu_seconds, 0.0);
    }
    let error = in_region(counted_loop(4), "walk").unwrap_err().to_string();
    assert!(error.contains("The regions are measured."), "{error}");
}

#[test]
fn a_functions_total_has_the_code_that_was_split_off_it() {
    let mut profile = counted_loop(1000);
    let (walk_id, measured) = (id(&profile, "walk"), id(&profile, "measured"));
    profile.functions[walk_id.index()].symbol = "measured.cold".into();
    profile.arcs.remove(2);
    profile.arcs.remove(0);
    let selection = Selection { metric: Metric::Measure(INSTRUCTIONS), ..Selection::default() };
    let totals = Totals::of(&profile, &selection, false);
    let row = totals.functions.iter().find(|row| row.id == measured).unwrap();
    assert_eq!((row.self_cost, row.total_cost), (2.0, (2 + walk(400) + walk(1000)) as f64));
}

#[test]
fn a_window_has_no_instructions_and_says_so() {
    let mut profile = counted_loop(4);
    (profile.runs[0].wall_ns, profile.runs[0].slice_ns) = (10, 10);
    let part = WindowFilter::new(Some(0), None).pass(profile).unwrap().unwrap();
    assert_eq!(whole(&part).measures[0].total, None);
    assert!(whole(&part).notes.concat().contains("not kept by time"));
}

#[test]
fn a_hidden_functions_instructions_go_to_its_caller_only_if_it_has_just_one() {
    let hidden = |mut profile: Profile| {
        let steering = Steering { hide: vec!["walk".into()], ..Steering::default() };
        steering.apply(&mut profile, &Selection::default(), false);
        profile
    };
    let inside = hidden(in_region(counted_loop(8), "measured").unwrap());
    assert_eq!(executed(&inside, "measured"), Some(2 + walk(8)));
    let all = hidden(counted_loop(8));
    assert_eq!(executed(&all, "measured"), Some(2));
    assert_eq!(executed(&all, HIDDEN), Some(walk(400) + walk(8)));
    assert!(whole(&all).measures[0].is_exact);
}

#[test]
fn a_line_has_its_instructions_and_how_often_it_ran() {
    let profile = &counted_loop(1000);
    let function = id(profile, "walk");
    let all = lines::lines(profile, &Selection::default(), &whole(profile), &[function]);
    let rows = all[&function].iter().map(|row| (row.line.number, row.amounts[0], row.executions));
    assert_eq!(Vec::from_iter(rows), [(10, 2, 2), (11, 4200, 1400), (12, 2, 2)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_measures_functions_threads_and_tree_add_up_to_its_total(profile in profiles()) {
        let selection = Selection { metric: Metric::Measure(INSTRUCTIONS), ..Selection::default() };
        let totals = Totals::of(&profile, &selection, false);
        let total = profile.amounts.iter().flat_map(|row| row.iter()).map(|(_, amount)| amount).sum::<u64>() as f64;
        prop_assert_eq!(totals.program_cost(), total);
        prop_assert_eq!(totals.functions.iter().map(|row| row.self_cost).sum::<f64>(), total);
        prop_assert_eq!(totals.threads.iter().map(|row| row.cost).sum::<f64>(), total);
        prop_assert!((tree(&profile, &selection, false, 0.0).0 - total).abs() <= 1e-9 * total);
    }

    #[test]
    fn a_regions_totals_are_those_of_the_profile_cut_down_to_it(profile in profiles()) {
        let profile = merged([profile.clone(), profile]);
        for region in regions::totals(&profile, &Selection::default(), &whole(&profile)) {
            let cut = in_region(profile.clone(), &region.name).unwrap();
            let part = whole(&cut);
            let left = regions::totals(&cut, &Selection::default(), &part);
            prop_assert!(region.name == "f0" || left.len() == 1, "the outer region is left");
            prop_assert_eq!((region.calls, region.amounts[0]), (part.calls, part.measures[0].total));
        }
    }
}
