//! Focusing, hiding, and the trees of runs without stacks.

use super::*;
use crate::analysis::tree::{Step, tree};
use crate::profile::LocationId;

fn steered(profile: &Profile, focus: &[String], hide: &[String]) -> Profile {
    let mut profile = profile.clone();
    let steering = Steering { focus: focus.into(), hide: hide.into() };
    steering.apply(&mut profile, &Selection::default(), false);
    profile
}

fn row(totals: &Totals, id: FunctionId) -> Option<&FunctionTotals> {
    totals.functions.iter().find(|row| row.id == id)
}

#[test]
fn a_pattern_to_hide_does_not_match_a_return_type() {
    let mut profile = run_of_one_process(0, 0, &[7]);
    for (name, is_hidden) in [
        ("void std::sort<int*>(int*, int*)", true),
        ("std::vector<int>::size() const", true),
        ("<std::fs::File as std::io::Read>::read", true),
        ("std::vector<int> shop::top<int>(int)", false),
        ("shop::rank(std::string)", false),
    ] {
        profile.functions[0].name = name.into();
        assert_eq!(matching(&profile, &["std::*".into()]), [is_hidden], "{name}");
    }
}

#[test]
fn a_focus_on_inlined_code_says_how_to_see_it() {
    let mut profile = run_of_one_process(0, 0, &[7]);
    for is_inlined in [false, true] {
        profile.functions[0].inlined = is_inlined;
        let notes = whole(&steered(&profile, &["f".into()], &[])).notes;
        assert_eq!(notes.iter().any(|note| note.contains("--inlines")), is_inlined);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_focus_has_its_functions_time_and_all_the_calls(profile in profiles(), number in 0..6_u32) {
let before = whole(&profile);
let after = whole(&steered(&profile, &[format!("f{number}")], &[]));
        let total = row(&before, FunctionId(number)).map_or(0.0, |row| row.total_cost);
        prop_assert!(close(after.program_cost(), total));
        prop_assert_eq!(after.calls, before.calls);
    }

    #[test]
    fn hiding_changes_no_total_and_no_count_of_the_rest(
        profile in profiles(), pattern in r"f\[[0-5]{1,4}\]",
    ) {
        let hidden = matching(&profile, std::slice::from_ref(&pattern));
        let (before, after) = (whole(&profile), whole(&steered(&profile, &[], &[pattern])));
        prop_assert!(close(
            after.functions.iter().map(|row| row.self_cost).sum(),
            before.function_cost()
        ));
        for old in &before.functions {
            let new = row(&after, old.id);
            prop_assert!(new.is_none() || !hidden[old.id.index()]);
            if !hidden[old.id.index()] {
                prop_assert_eq!(new.map_or(Some(0), |row| row.calls), old.calls);
                prop_assert!(close(new.map_or(0.0, |row| row.total_cost), old.total_cost));
            }
        }
    }

    #[test]
    fn a_call_from_hidden_code_goes_to_a_caller_only_if_no_other_can_have_led_there(
        mut profile in profiles(),
    ) {
        let callers = |profile: &mut Profile, arcs: &[(u32, u32)]| {
            let arc = |&(from, to): &(u32, u32)| Calls {
                caller: LocationId(from),
                callee: LocationId(to),
                count: 5,
                ..Calls::default()
            };
            profile.arcs = arcs.iter().map(arc).collect();
            let after = steered(profile, &[], &["f[23]".into()]);
            Vec::from_iter(
                whole(&after).arcs.iter().map(|arc| (after[arc.caller].name.clone(), arc.calls)),
            )
        };
        (profile.frames, profile.stacks, profile.waits) = Default::default();
        let chain = [(0, 2), (2, 3), (3, 2), (3, 4)];
        prop_assert_eq!(callers(&mut profile, &chain), [("f0()".into(), Some(5))]);
        for arcs in [&[&chain[..], &[(1, 3)]].concat(), &chain[3..]] {
            prop_assert_eq!(callers(&mut profile, arcs), [(hide::HIDDEN.into(), Some(5))]);
        }
    }

    #[test]
    fn a_tree_without_stacks_has_only_calls_that_happened(profile in profiles()) {
        let profile = without_stacks(profile);
        let ends = |arc: &Calls| (profile[arc.caller].function, profile[arc.callee].function);
        let arcs = FxHashSet::from_iter(profile.arcs.iter().map(ends));
        let mut path = Vec::new();
        for branch in tree(&profile, &Selection::default(), false, 0.0).1 {
            path.truncate(branch.depth);
            if let (Some(&Step::Function(caller)), Step::Function(callee)) =
                (path.last(), branch.step)
            {
                prop_assert!(arcs.contains(&(caller, callee)));
            }
            path.push(branch.step);
        }
    }
}
