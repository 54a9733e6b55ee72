use proptest::prelude::*;

use super::*;
use crate::profile::Merger;
use crate::profile::generate::{profiles, seeded};

fn whole(profile: &Profile) -> Totals {
    Totals::of(profile, &Selection::default(), false)
}

fn close(a: f64, b: f64) -> bool {
    (a - b).abs() < 1e-6
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn seconds_add_up_and_no_total_exceeds_the_cpu_time(profile in profiles()) {
        let totals = whole(&profile);
        let own: f64 = totals.functions.iter().map(|row| row.self_seconds).sum();
        prop_assert!(close(own + totals.overhead_seconds + totals.unsampled_seconds, totals.cpu_seconds));
        prop_assert!(totals.functions.iter().all(|row| row.total_seconds <= own + 1e-6));
        prop_assert!(totals.arcs.iter().all(|row| row.seconds <= own + 1e-6));
    }

    #[test]
    fn the_threads_calls_add_up_to_the_whole(profile in profiles()) {
        let parts = Selection::default();
        let parts = parts.split(&profile, Split::Thread);
        let calls = parts.map(|(_, part)| Totals::of(&profile, &part, false).calls).sum::<Option<u64>>();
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
            prop_assert!(close(row.total_seconds, parts.map(|part| part.total_seconds).sum()));
        }
    }
}
