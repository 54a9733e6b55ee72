//! Generated histories, in which the true counts are known.

mod world;

use proptest::collection::vec;
use proptest::prelude::*;
use world::{Interval, Step, World};

use super::{Gap, Scope};
use crate::profile::generate::seeded;

/// What programs do, and what the recorder does about it, while nothing goes wrong.
fn ordinary() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (any::<bool>(), 1..1000_u64).prop_map(|(plugin, times)| Step::Call { plugin, times }),
        3 => (0..2_usize).prop_map(Step::Load),
        2 => Just(Step::Fork),
        2 => (0..2_usize).prop_map(Step::Exec),
        1 => Just(Step::Exit),
        1 => Just(Step::HandOver),
        1 => Just(Step::Sandbox),
        2 => Just(Step::Tick),
        1 => Just(Step::Cut),
    ]
}

fn faulty() -> impl Strategy<Value = Step> {
    prop_oneof![
        16 => ordinary(),
        1 => Just(Step::BreakNextAgent),
        1 => Just(Step::DeafenLoaderHook),
        1 => (1..4_u32).prop_map(Step::LoseRecords),
    ]
}

fn scopes() -> impl Strategy<Value = Scope> {
    prop_oneof![Just(Scope::Launched), Just(Scope::Attached), Just(Scope::Machine)]
}

/// Each step is taken by one of the living processes.
fn histories(step: impl Strategy<Value = Step>) -> impl Strategy<Value = Vec<(usize, Step)>> {
    vec((0..4_usize, step), 0..60)
}

fn run(
    scope: Scope,
    inherits_probes: bool,
    history: &[(usize, Step)],
    shuffle: u64,
) -> Vec<Interval> {
    let mut world = World::new(scope, inherits_probes, shuffle);
    history.iter().for_each(|&(actor, step)| world.take(actor, step));
    world.finish()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..seeded() })]

    #[test]
    fn with_no_fault_every_count_is_true_and_exact(
        scope in scopes(), history in histories(ordinary()), shuffle: u64
    ) {
        for interval in run(scope, true, &history, shuffle) {
            prop_assert_eq!(interval.gaps, []);
            prop_assert_eq!(interval.counted, interval.truth);
        }
    }

    #[test]
    fn whatever_fails_a_count_is_true_or_there_is_a_gap(
        scope in scopes(), inherits_probes: bool, history in histories(faulty()), shuffle: u64
    ) {
        // A process whose birth was lost stays unknown, and only the interval of the loss says so.
        let mut has_lost_records = false;
        for Interval { gaps, counted, truth } in run(scope, inherits_probes, &history, shuffle) {
            has_lost_records |= gaps.contains(&Gap::LostRecords);
            prop_assert!(has_lost_records || !gaps.is_empty() || counted == truth, "{counted:?} {truth:?}");
            // Even then, no file gets another's calls.
            let is_too_high = |(key, calls)| calls > truth.get(key).unwrap_or(&0);
            prop_assert!(has_lost_records || !counted.iter().any(is_too_high), "{counted:?} {truth:?}");
        }
    }
}

#[test]
fn each_fault_is_named_by_its_own_gap() {
    use Step::{BreakNextAgent, DeafenLoaderHook, Exec, Fork, HandOver, Load, LoseRecords};
    let call = Step::Call { plugin: true, times: 1 };
    let no_arena = Gap::NoArena(super::Cause::errno(12));
    for (scope, steps, gap) in [
        (Scope::Launched, vec![BreakNextAgent, Exec(1), call], Gap::Unconfirmed),
        (Scope::Machine, vec![BreakNextAgent, HandOver, Fork], no_arena),
        (Scope::Machine, vec![Load(0), DeafenLoaderHook, call, Load(1), call], Gap::AmbiguousCode),
        (Scope::Machine, vec![Fork], Gap::NoCounter(None)),
        (Scope::Attached, vec![LoseRecords(1), Load(0), call], Gap::LostRecords),
    ] {
        let history = Vec::from_iter(steps.into_iter().map(|step| (0, step)));
        assert_eq!(run(scope, false, &history, 0)[0].gaps.last(), Some(&gap), "{history:?}");
    }
}
