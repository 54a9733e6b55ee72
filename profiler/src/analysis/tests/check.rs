//! The check of instructions.

use crate::analysis::diff::Comparison;
use crate::analysis::{Filter, Steering};
use crate::profile::generate::counted_loop;
use crate::profile::{Condition, Coverage, Profile};

fn ended(turns: u64) -> Profile {
    let mut profile = counted_loop(turns);
    profile.runs[0].exit_status = Some(0);
    profile
}

fn compare(old: Profile, new: Profile) -> Comparison {
    Comparison::of([(old, None), (new, None)], &Filter::default(), &Steering::default(), false)
        .unwrap()
}

#[test]
fn the_total_and_a_region_are_each_held_to_the_limit() {
    // The region grows from 3,004 to 3,064, and the whole from 4,208 to 4,268.
    let comparison = compare(ended(1000), ended(1020));
    for (percent, expected) in
        [(1.4, &[None, Some("measured")][..]), (1.9, &[Some("measured")]), (2.0, &[])]
    {
        let grown = comparison.check_instructions(percent).unwrap().grown;
        assert_eq!(Vec::from_iter(grown.iter().map(|scope| scope.region.as_deref())), expected);
    }
    let [function] = &comparison.measures[0].regions[0].functions[..] else { panic!() };
    let [line] = &function.lines[..] else { panic!() };
    assert_eq!(
        (&*function.name, line.numbers, line.counts.change()),
        ("walk", [Some(11); 2], Some(60))
    );
}

#[test]
fn counts_that_are_lost_or_left_out_pass_no_check() {
    let [mut lossy, mut unfinished, mut partly] = [10; 3].map(ended);
    lossy.runs[0].amounts_missing = true;
    unfinished.runs[0].exit_status = None;
    // `walk` has the blocks from the third on.
    for coverage in &mut partly.coverages {
        *coverage = Coverage::new(coverage.measure, coverage.module, Some(0x1100..0x1300));
    }
    for row in &mut partly.amounts {
        row.by_block = row.by_block.iter().filter(|&(block, _)| block < 2).collect();
    }
    for (new, words) in
        [(lossy, "did not count them all"), (unfinished, "had ended"), (partly, "those of walk")]
    {
        let error = compare(ended(10), new).check_instructions(100.0).err().unwrap();
        assert!(format!("{error:#}").contains(words), "{error:#}");
    }
}

#[test]
fn other_conditions_and_uncounted_code_are_warned_of() {
    let [old, new] = ["AVX2", "AVX-512"].map(|value| {
        let mut profile = ended(10);
        profile.runs[0].conditions =
            vec![Condition { name: "the processor".into(), value: value.into() }];
        profile
    });
    let warnings = compare(old, new).check_instructions(0.0).unwrap().warnings.concat();
    for words in
        ["differ in the processor", "100.0% of the new profile's samples", "leaves out other"]
    {
        assert!(warnings.contains(words), "{warnings}");
    }
}
