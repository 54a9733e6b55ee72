//! Profiles in the formats of other tools. docs/export.md says what each of them holds.

pub mod callgrind;
pub mod folded;
pub mod pprof;

use crate::profile::{Profile, Stack};

/// The caller of a stack whose outermost frames are missing.
const TRUNCATED: &str = "[truncated]";
/// For the formats that hold stacks.
pub const LEAVES: &str = "A gmon file has no stacks, so its time shows without callers. \
                          `--format callgrind` has estimates of theirs.";

/// A profile's CPU time, in nanoseconds that add up to what the kernel accounted.
struct Costs<'a> {
    /// The program's own stacks.
    stacks: Vec<(&'a Stack, u64)>,
    /// The time that is no function's, under the names that stand for it.
    rest: Vec<(&'static str, u64)>,
}

impl Costs<'_> {
    fn of(profile: &Profile) -> Costs<'_> {
        let budgets = profile.budgets(None);
        let (mut stacks, mut overhead) = (Vec::new(), 0);
        let mut unsampled: u64 = budgets.iter().map(|budget| budget.accounted_ns).sum();
        for stack in &profile.stacks {
            let budget = budgets[profile.run_of(stack.thread).index()];
            let worth = u128::from(budget.accounted_ns.min(budget.sampled_ns));
            let exact = u128::from(stack.nanoseconds) * worth;
            let nanoseconds = exact.checked_div(budget.sampled_ns.into()).unwrap_or(0) as u64;
            unsampled -= nanoseconds;
            match stack.kind.overhead {
                true => overhead += nanoseconds,
                false => stacks.push((stack, nanoseconds)),
            }
        }
        // Rounding leaves up to a nanosecond of each stack.
        let unsampled = if unsampled > profile.stacks.len() as u64 { unsampled } else { 0 };
        let rest = [("[overhead]", overhead), ("[unsampled]", unsampled)];
        Costs { stacks, rest: rest.into_iter().filter(|&(_, time)| time > 0).collect() }
    }
}

/// What a reader of any format must know to trust its numbers.
pub fn notes(profile: &Profile) -> Vec<String> {
    let runs = profile.runs.iter();
    let lost_calls = runs.clone().any(|run| run.lost_calls > 0 || run.calls_missing);
    let lost_samples = runs.clone().any(|run| run.lost_samples > 0);
    let losses = [
        (lost_calls, "Some calls were not counted, so counts may be too low."),
        (lost_samples, "Some samples were lost, and their time is in no function."),
    ];
    let losses = losses.into_iter().filter(|loss| loss.0).map(|loss| loss.1.to_owned());
    let notes = losses.chain(runs.flat_map(|run| run.notes.iter().cloned()));
    indexmap::IndexSet::<_>::from_iter(notes).into_iter().collect()
}
