//! Windows, timelines, waits and latencies.

use super::*;
use crate::analysis::latency::{Histogram, Latency};
use crate::analysis::timeline::Timeline;

const TENTH: u64 = 100_000_000;

/// The part between two moments after the start.
fn cut(profile: &Profile, from_ns: u64, to_ns: u64) -> anyhow::Result<(Profile, Window)> {
    let [from, to] =
        [from_ns, to_ns].map(|after| Some(profile.lifetime().start.saturating_add(after)));
    let mut filter = WindowFilter::new(from, to);
    let part = filter.pass(profile.clone())?;
    let window = filter.finish()?;
    Ok((part.unwrap(), window))
}

/// The same ten slices, at another time and of another length.
fn moved(mut profile: Profile, start_ns: u64, slice_ns: u64) -> Profile {
    let run = &mut profile.runs[0];
    (run.started_unix_ns, run.slice_ns, run.wall_ns) = (start_ns, slice_ns, 10 * slice_ns);
    run.other_cpu_ns = 1001;
    profile
}

/// The CPU time, sampled time, waiting, calls and timed calls.
fn sums(profile: &Profile) -> [u64; 5] {
    [
        profile.budgets(None).iter().map(|budget| budget.accounted_ns).sum(),
        profile.budgets(None).iter().map(|budget| budget.sampled_ns).sum(),
        profile.waits.iter().map(|wait| wait.nanoseconds).sum(),
        profile.arcs.iter().map(|arc| arc.count).sum(),
        Latency::of(profile, &Selection::default())
            .iter()
            .map(|latency| latency.histogram.calls())
            .sum(),
    ]
}

#[test]
fn a_percentile_is_the_call_of_that_rank() {
    let mut histogram = Histogram::default();
    assert_eq!(histogram.percentile(50), None);
    histogram.add((1..=200).map(|seconds| (seconds * 1_000_000_000, 5)));
    let figures = [50, 90, 99, 100].map(|percent| histogram.percentile(percent).unwrap());
    assert_eq!(figures, [100.0, 180.0, 198.0, 200.0]);
    assert_eq!(histogram.mean(), Some(100.5));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn two_windows_that_meet_add_up_to_the_whole(profile in profiles(), at in 1..10_u64) {
        let profile = moved(profile, 5, TENTH);
        let parts = [(0, at * TENTH), (at * TENTH, u64::MAX)];
        let [first, second] = parts.map(|(from, to)| cut(&profile, from, to).unwrap().0);
        first.validate().unwrap();
        second.validate().unwrap();
        prop_assert_eq!(first.slow_calls.len() + second.slow_calls.len(), profile.slow_calls.len());
        prop_assert_eq!(sums(&merged([first, second])), sums(&profile));
    }

    #[test]
    fn a_window_has_the_slices_that_it_touches_at_their_own_times(profile in profiles()) {
        let all = Selection::default();
        let activity = Timeline::of(&profile, &all).unwrap().activity(&profile, &all);
        let (part, window) = cut(&profile, 3 * TENTH + 1, 6 * TENTH + 1).unwrap();
        let note = "Only 0.300 s to 0.700 s of the recording is here: 4 slices of 0.100 s.";
        prop_assert_eq!(window.note(), note);
        let selection = Selection { window: Some(window), ..all };
        let timeline = Timeline::of(&part, &selection).unwrap();
        prop_assert_eq!(&timeline.slices[0], &(3 * TENTH..4 * TENTH));
        for (found, truth) in timeline.activity(&part, &selection).iter().zip(&activity[3..7]) {
            prop_assert_eq!((found.calls, found.wait_ns), (truth.calls, truth.wait_ns));
            prop_assert!(found.cpu_ns.abs_diff(truth.cpu_ns) < 100);
        }
        let slowest = |profile, selection| {
            Latency::of(profile, selection).into_iter().flat_map(|latency| latency.slowest)
        };
        let all = Selection::default();
        for call in slowest(&part, &selection).filter(|call| call.start_ns.is_some()) {
            prop_assert!(slowest(&profile, &all).any(|slow| slow == call));
        }
    }

    #[test]
    fn runs_of_any_start_and_pace_make_one_timeline_that_adds_up(
        a in profiles(), b in profiles(), start in 0..1_u64 << 36, doublings in 0..4,
    ) {
        let profile = merged([moved(a, 7, TENTH), moved(b, start, TENTH << doublings)]);
        let all = Selection::default();
        let timeline = Timeline::of(&profile, &all).unwrap();
        prop_assert!(timeline.slices.windows(2).all(|pair| pair[0].end <= pair[1].start));
        let activity = timeline.activity(&profile, &all);
        let sum = |figure: fn(&timeline::Activity) -> u64| activity.iter().map(figure).sum::<u64>();
        let [cpu, _, waited, calls, _] = sums(&profile);
        prop_assert_eq!(
            [sum(|slice| slice.cpu_ns), sum(|slice| slice.wait_ns), sum(|slice| slice.calls)],
            [cpu, waited, calls]
        );
        for row in whole(&profile).functions {
            let seconds = timeline.functions(&profile, &all, false, &[row.id]);
            prop_assert!(close(seconds[0].iter().sum(), row.total_cost));
        }
    }

    #[test]
    fn a_window_that_cannot_be_cut_says_why(a in profiles()) {
        let error = |profile: &Profile, from, to| cut(profile, from, to).unwrap_err().to_string();
        prop_assert!(error(&a, 10 * TENTH, 20 * TENTH).contains("outside the recording"));
        prop_assert!(error(&a, TENTH, TENTH).contains("--from is not before --to"));
        let apart = merged([a.clone(), moved(a.clone(), 50 * TENTH, TENTH)]);
        prop_assert!(error(&apart, 20 * TENTH, 30 * TENTH).contains("between two runs"));

        let old = run_of_one_process(0, 0, &[7]);
        prop_assert!(error(&old, 5 * TENTH, 6 * TENTH).contains("no timeline"));
        let mixed = merged([old, moved(a, 50 * TENTH, TENTH)]);
        prop_assert!(Timeline::of(&mixed, &Selection::default()).is_none());
        prop_assert!(whole(&mixed).notes.concat().contains("not measured in 1 of these 2 runs"));
        prop_assert!(error(&mixed, 0, 60 * TENTH).contains("no timeline"));
        prop_assert!(cut(&mixed, TENTH, 60 * TENTH).is_ok());
    }

    #[test]
    fn wall_time_is_cpu_time_and_waiting(profile in profiles()) {
        let [cpu, wait, wall] = [Metric::Cpu, Metric::Wait, Metric::Wall].map(|metric| {
            Totals::of(
                &profile,
                &Selection::default().with_metric(&profile, metric).unwrap(),
                false,
            )
        });
        prop_assert!(close(wait.program_cost(), sums(&profile)[2] as f64 / 1e9));
        for row in &wall.functions {
            let [cpu, wait] =
                [&cpu, &wait].map(|all| all.functions.iter().find(|other| other.id == row.id));
            let (cpu, waited) = (cpu.unwrap(), wait.map_or(0.0, |row| row.total_cost));
            prop_assert!(close(cpu.total_waited.seconds, waited));
            prop_assert!(close(row.total_cost, cpu.total_cost + waited));
            prop_assert!(close(row.self_cost, cpu.self_cost + cpu.self_waited.seconds));
        }
    }
}
