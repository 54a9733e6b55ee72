//! The part of a profile that a gmon file can hold.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Gmon, Layout, Machine, Origin, UNIT};
use crate::profile::{
    Amounts, BlockId, Budget, Calls, ElfAddr, INSTRUCTIONS, Location, ModuleId, ProcessId, Profile,
    SourceId, Stack, ThreadId,
};

/// The measurements that go into one file.
#[derive(Clone, Default)]
struct Rows<'a> {
    stacks: Vec<&'a Stack>,
    arcs: Vec<&'a Calls>,
    amounts: Vec<&'a Amounts>,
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

/// An instruction that ran.
#[derive(Default)]
struct Executed {
    count: u64,
    line: Option<(SourceId, u32)>,
    starts_block: bool,
}

/// gprof gives a block to the line of its address alone, so a block here also ends with its line.
fn blocks(profile: &Profile, module: ModuleId, rows: &Rows) -> BTreeMap<ElfAddr, u64> {
    let mut by_block = FxHashMap::<BlockId, u64>::default();
    for row in rows.amounts.iter().filter(|row| profile[row.measure].name == INSTRUCTIONS) {
        row.iter().for_each(|(block, count)| *by_block.entry(block).or_default() += count);
    }
    let mut instructions = BTreeMap::<ElfAddr, Executed>::new();
    for (block, count) in by_block {
        for (index, &id) in profile[block].locations.iter().enumerate() {
            let Location { function, address, ref lines } = profile[id];
            // Hidden code has no address.
            if profile[function].module == module && address.0 != 0 {
                let executed = instructions.entry(address).or_default();
                executed.count += count;
                executed.line = lines.first().map(|line| (line.source, line.number));
                executed.starts_block |= index == 0;
            }
        }
    }
    let (mut blocks, mut last) = (BTreeMap::new(), None);
    for (address, Executed { count, line, starts_block }) in instructions {
        if last.replace((count, line)) != Some((count, line)) || starts_block {
            blocks.insert(address, count);
        }
    }
    blocks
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
        let has = |thread: ThreadId| is_wanted(profile[thread].process);
        let rows = Rows {
            stacks: profile.stacks.iter().filter(|stack| has(stack.thread)).collect(),
            arcs: profile.arcs.iter().filter(|arc| has(arc.thread)).collect(),
            amounts: profile.amounts.iter().filter(|row| has(row.thread)).collect(),
        };
        Gmon::of_rows(profile, module, &rows, &profile.budgets(None))
    }

    /// Returns a function that takes one process's share of a module.
    pub fn by_process(profile: &Profile) -> impl Fn(ProcessId, ModuleId) -> Gmon {
        let mut rows = vec![Rows::default(); profile.processes.len()];
        let owner = |thread: ThreadId| profile[thread].process.index();
        profile.stacks.iter().for_each(|stack| rows[owner(stack.thread)].stacks.push(stack));
        profile.arcs.iter().for_each(|arc| rows[owner(arc.thread)].arcs.push(arc));
        profile.amounts.iter().for_each(|row| rows[owner(row.thread)].amounts.push(row));
        let budgets = profile.budgets(None);
        move |process, module| Gmon::of_rows(profile, module, &rows[process.index()], &budgets)
    }

    fn of_rows(profile: &Profile, module: ModuleId, rows: &Rows, budgets: &[Budget]) -> Gmon {
        let (rate, bins) = histogram(profile, module, rows, budgets);
        let is_glibcs =
            |run: &crate::profile::Run| run.engines.iter().any(|engine| engine == "glibc");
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
            blocks: blocks(profile, module, rows),
        }
    }
}
