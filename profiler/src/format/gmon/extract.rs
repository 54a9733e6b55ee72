//! The part of a profile that a gmon file can hold.

use std::collections::BTreeMap;

use super::{Gmon, Layout, Machine, Origin, UNIT};
use crate::profile::{Budget, Calls, ElfAddr, Location, ModuleId, ProcessId, Profile, Stack};

/// The measurements that go into one file.
#[derive(Clone, Default)]
struct Rows<'a> {
    stacks: Vec<&'a Stack>,
    arcs: Vec<&'a Calls>,
}

/// A bin that straddles two functions goes to the later one, so a last byte moves back.
fn bin_of(profile: &Profile, location: &Location) -> u64 {
    let function = &profile[location.function];
    let ElfAddr(address) = location.address;
    let straddles = address % UNIT == 0
        && address.wrapping_sub(function.start.0).wrapping_add(1) == function.size;
    let bin = address / UNIT;
    if straddles && function.size > 1 { bin.saturating_sub(1) } else { bin }
}

/// The rate, and the ticks in each bin.
fn histogram(
    profile: &Profile,
    module: ModuleId,
    rows: &Rows,
    budgets: &[Budget],
) -> (u32, BTreeMap<u64, u64>) {
    let mut seconds = BTreeMap::<u64, f64>::new();
    for stack in rows.stacks.iter().filter(|stack| !stack.kind.overhead) {
        let location = &profile[profile[stack.leaf].location];
        if profile[location.function].module == module {
            let scale = budgets[profile.run_of(stack.thread).index()].seconds_per_ns();
            *seconds.entry(bin_of(profile, location)).or_default() +=
                stack.nanoseconds as f64 * scale;
        }
    }
    // With no histogram at all, gprof prints -nan.
    if seconds.is_empty() {
        seconds.insert(profile[module].anchor.0 / UNIT, 0.0);
    }

    // gprof's own bins have 32 bits.
    let fullest = seconds.values().fold(1.0, |most: f64, &bin| most.max(bin));
    let frequency = profile.runs.iter().map(|run| run.frequency).max().unwrap_or(0);
    let rate = frequency.min((f64::from(u32::MAX - 1) / fullest) as u32).max(1);

    // Rounding the running total keeps every function within one tick of the truth.
    let (mut exact, mut written) = (0.0, 0);
    let ticks = seconds.into_iter().map(|(bin, seconds)| {
        exact += seconds * f64::from(rate);
        let before = std::mem::replace(&mut written, exact.round() as u64);
        (bin, (written - before).min(u32::MAX.into()))
    });
    (rate, ticks.collect())
}

fn arcs(profile: &Profile, module: ModuleId, rows: &Rows) -> BTreeMap<(ElfAddr, ElfAddr), u64> {
    let anchor = profile[module].anchor;
    let inside = |id| {
        let location: &Location = &profile[id];
        (profile[location.function].module == module).then_some(location.address)
    };
    let mut arcs = BTreeMap::new();
    for arc in &rows.arcs {
        if let Some(callee) = inside(arc.callee) {
            // gprof would drop an arc from outside, and its count with it.
            *arcs.entry((inside(arc.caller).unwrap_or(anchor), callee)).or_default() += arc.count;
        }
    }
    // With no arc at all, gprof refuses to run.
    if arcs.is_empty() {
        arcs.insert((anchor, anchor), 0);
    }
    arcs
}

impl Gmon {
    pub fn of(profile: &Profile, module: ModuleId) -> Gmon {
        Gmon::of_some(profile, module, |_| true)
    }

    /// The share of the processes that are wanted.
    pub fn of_some(
        profile: &Profile,
        module: ModuleId,
        is_wanted: impl Fn(ProcessId) -> bool,
    ) -> Gmon {
        let stacks = profile.stacks.iter().filter(|it| is_wanted(profile[it.thread].process));
        let arcs = profile.arcs.iter().filter(|it| is_wanted(profile[it.thread].process));
        let rows = Rows { stacks: stacks.collect(), arcs: arcs.collect() };
        Gmon::of_rows(profile, module, &rows, &profile.budgets(None))
    }

    /// Returns a function that takes one process's share of a module.
    pub fn by_process(profile: &Profile) -> impl Fn(ProcessId, ModuleId) -> Gmon {
        let mut rows = vec![Rows::default(); profile.processes.len()];
        profile
            .stacks
            .iter()
            .for_each(|it| rows[profile[it.thread].process.index()].stacks.push(it));
        profile.arcs.iter().for_each(|it| rows[profile[it.thread].process.index()].arcs.push(it));
        let budgets = profile.budgets(None);
        move |process, module| Gmon::of_rows(profile, module, &rows[process.index()], &budgets)
    }

    fn of_rows(profile: &Profile, module: ModuleId, rows: &Rows, budgets: &[Budget]) -> Gmon {
        let (rate, bins) = histogram(profile, module, rows, budgets);
        let is_glibcs = |run: &crate::profile::Run| run.engines.iter().any(|it| it == "glibc");
        Gmon {
            origin: if profile.runs.iter().any(is_glibcs) {
                Origin::Summed
            } else {
                Origin::Arcprof
            },
            machine: Machine::default(),
            rate,
            histograms: [(Layout::EXACT, bins)].into(),
            arcs: arcs(profile, module, rows).into_iter().collect(),
        }
    }
}
