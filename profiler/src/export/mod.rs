//! Profiles in the formats of other tools. docs/export.md says what each of them holds.

pub mod bencher;
pub mod bolt;
pub mod callgrind;
pub mod folded;
pub mod pprof;
pub mod speedscope;

use crate::analysis::{DISTORTED, Metric, Selection, Totals, functions_at};
use crate::profile::{INSTRUCTIONS, Profile, Stack, describe_failures};

/// The caller of a stack whose outermost frames are missing.
const TRUNCATED: &str = "[truncated]";
const OVERHEAD: &str = "[overhead]";
/// For the formats that hold stacks.
pub const LEAVES: &str = "A gmon file has no stacks, so its time shows without callers. \
                          `--format callgrind` has estimates of theirs.";
pub const SHARED: &str = "Counts have no stacks, so each function's are shared among its callers by their \
                          numbers of calls. Only its own are exact.";

/// A profile's CPU time, in nanoseconds that add up to what the kernel accounted.
struct Costs<'a> {
    /// The program's own stacks.
    stacks: Vec<(&'a Stack, u64)>,
    /// The time that is no function's, under the names that stand for it.
    rest: Vec<(&'static str, u64)>,
}

impl Costs<'_> {
    /// There are none if the metric has no CPU time.
    fn of(profile: &Profile, metric: Metric) -> Costs<'_> {
        if !metric.has_cpu() {
            return Costs { stacks: Vec::new(), rest: Vec::new() };
        }
        let budgets = profile.budgets(None);
        let (mut stacks, mut overhead) = (Vec::new(), 0);
        let mut unsampled: u64 = budgets.iter().map(|budget| budget.accounted_ns).sum();
        for stack in &profile.stacks {
            let budget = budgets[profile.run_of(stack.thread).index()];
            let worth = u128::from(budget.accounted_ns.min(budget.sampled_ns));
            let exact = u128::from(stack.nanoseconds) * worth;
            let nanoseconds = exact.checked_div(budget.sampled_ns.into()).unwrap_or(0) as u64;
            unsampled -= nanoseconds;
            if stack.kind.overhead {
                overhead += nanoseconds;
            } else {
                stacks.push((stack, nanoseconds));
            }
        }
        // Rounding leaves up to a nanosecond of each stack.
        let unsampled = if unsampled > profile.stacks.len() as u64 { unsampled } else { 0 };
        let rest = [(OVERHEAD, overhead), ("[unsampled]", unsampled)];
        Costs { stacks, rest: rest.into_iter().filter(|&(_, time)| time > 0).collect() }
    }
}

/// The names of a stack's functions, from the outermost. A wait ends in a name for its kind.
fn path<'a>(profile: &'a Profile, stack: &Stack, is_wait: bool, inlines: bool) -> Vec<&'a str> {
    let kind = if stack.kind.preempted { "[preempted]" } else { "[blocked]" };
    let functions = profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines));
    let names = is_wait.then_some(kind).into_iter().chain(functions.map(|id| &*profile[id].name));
    let mut path = Vec::from_iter(names.chain(stack.kind.truncated.then_some(TRUNCATED)));
    path.reverse();
    path
}

/// The waits that belong to a metric, each with its nanoseconds.
fn waits(profile: &Profile, metric: Metric) -> impl Iterator<Item = (&Stack, u64)> {
    let waits = if metric.has_waits() { &profile.waits[..] } else { &[] };
    waits.iter().map(|wait| (wait, wait.nanoseconds))
}

/// What the first measure leaves out.
fn notes_on_amounts(profile: &Profile) -> Vec<String> {
    if profile.amounts.is_empty() {
        return Vec::new();
    }
    let totals = Totals::of(profile, &Selection::default(), false);
    let Some(measure) = totals.main_measure() else { return Vec::new() };
    let (noun, mut notes) = (profile[measure.id].noun(), Vec::new());
    if !measure.is_exact {
        notes.push(format!("Some {noun} were not counted, so counts may be too low."));
    }
    if measure.uncounted_seconds > 0.0 {
        let share = 100.0 * measure.uncounted_seconds / totals.function_cost();
        notes.push(format!(
            "{share:.1}% of the samples fell in code whose {noun} were not counted, and show as 0."
        ));
    }
    notes
}

/// Those of the [`notes`] that matter to a format without time.
pub fn notes_on_counts(profile: &Profile) -> Vec<String> {
    notes(profile).into_iter().filter(|note| note != DISTORTED).collect()
}

/// What a reader of any format must know to trust its numbers.
pub fn notes(profile: &Profile) -> Vec<String> {
    let runs = profile.runs.iter();
    let lost_calls = runs.clone().any(|run| run.lost_calls > 0 || run.calls_missing);
    let lost_samples = runs.clone().any(|run| run.lost_samples > 0);
    let waits = runs.clone().filter(|run| run.has_waits).count();
    let is_distorted = profile.measure_named(INSTRUCTIONS).is_some() && !profile.stacks.is_empty();
    let losses = [
        (is_distorted, DISTORTED),
        ((1..runs.len()).contains(&waits), "Waits were measured in only some of these runs."),
        (lost_calls, "Some calls were not counted, so counts may be too low."),
        (lost_samples, "Some samples were lost, and their time is in no function."),
    ];
    let losses =
        losses.into_iter().filter(|&(applies, _)| applies).map(|(_, words)| words.to_owned());
    let failed = describe_failures(runs.clone());
    let notes = failed
        .into_iter()
        .chain(losses)
        .chain(notes_on_amounts(profile))
        .chain(runs.flat_map(|run| run.notes.iter().cloned()));
    indexmap::IndexSet::<_>::from_iter(notes).into_iter().collect()
}
