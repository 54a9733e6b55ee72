//! What can be seen to be wrong in a gmon file, given its program.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::Program;
use crate::analysis::propagate::{Call, CallGraph};
use crate::elf::Symbol;
use crate::format::gmon::{Gmon, Layout, Origin, UNIT};
use crate::profile::ElfAddr;
use crate::report::words::{grouped, shorten};
use crate::symbolize::demangle;

/// The functions by which a program starts threads.
const THREAD_STARTERS: [&str; 5] = [
    "pthread_create",
    "thrd_create",
    "GOMP_parallel",
    "__kmpc_fork_call",
    "_ZNSt6thread15_M_start",
];

pub struct Doubt {
    /// A sentence about the file.
    pub text: String,
    /// Calls may be missing from it.
    pub loses_calls: bool,
}

/// `a, b, c and 4 more`.
fn listed(symbols: impl IntoIterator<Item = Symbol>) -> Option<String> {
    const SHOWN: usize = 3;
    let names = IndexSet::<_>::from_iter(symbols.into_iter().map(|symbol| symbol.name));
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| shorten(&demangle(name), 60)).collect();
    match names.len() {
        0 => None,
        1..=SHOWN => Some(shown.join(", ")),
        all => Some(format!("{} and {} more", shown.join(", "), grouped((all - SHOWN) as u64))),
    }
}

/// The arcs that this program can't have made. A callee's address is just past its call of mcount,
/// or inside that call in arcprof's files, or the function's start in a sum by GNU gprof.
fn stray_arcs(gmon: &Gmon, program: &Program) -> usize {
    let image = &program.image;
    let fits = |caller: ElfAddr, callee: ElfAddr| {
        let is_start = || {
            image.function_at(callee).is_some_and(|function| function.addresses.start == callee.0)
        };
        let is_entry = program.follows_call(callee.0)
            || gmon.origin != Origin::Glibc && program.follows_call(callee.0.wrapping_add(1))
            || is_start();
        let is_entry = match image.foreign {
            None => image.instrumented && is_entry,
            Some(_) => program.is_code(callee.0),
        };
        // Without `_init`, 0 stands for the callers outside.
        is_entry && (program.is_code(caller.0) || caller.0 == 0)
    };
    gmon.arcs
        .iter()
        .filter(|&(&(caller, callee), &count)| count > 0 && !fits(caller, callee))
        .count()
}

/// Where the histogram ends and where the code does, if they differ. glibc's covers all the code,
/// unless the program has chosen a range with `monstartup`.
fn other_end(gmon: &Gmon, program: &Program) -> Option<(u64, u64)> {
    // A debugger that samples a program on bare metal chooses its own range.
    if program.image.foreign.is_some() && !program.image.instrumented {
        return None;
    }
    let start = program.image.segments.first()?.addresses.start;
    let whole = |layout: &&Layout| **layout != Layout::EXACT && [0, start].contains(&layout.low);
    let high = gmon.histograms.keys().find(whole)?.high;
    let end = program.image.find_symbols(&["etext"]).get("etext")?.start;
    (!(end..end.saturating_add(16)).contains(&high)).then_some((high, end))
}

/// How badly the file fits the program. It is 0 for the file's own.
pub fn misfit(gmon: &Gmon, program: &Program) -> usize {
    if gmon.machine != program.machine() {
        return usize::MAX;
    }
    stray_arcs(gmon, program) + usize::from(other_end(gmon, program).is_some())
}

fn other_build(gmon: &Gmon, program: &Program) -> Option<String> {
    let sign = match stray_arcs(gmon, program) {
        _ if gmon.machine != program.machine() => {
            format!("it is from a {} program, and that one is {}", gmon.machine, program.machine())
        }
        0 => other_end(gmon, program).map(|(high, end)| {
            format!("its histogram ends at {high:#x}, and the program's code at {end:#x}")
        })?,
        stray => format!("{stray} of its {} arcs match no call there", gmon.arcs.len()),
    };
    Some(format!(
        "does not seem to come from this build of {}: {sign}. Names and figures may all be wrong.",
        program.name
    ))
}

/// glibc never writes a count of 0. One in the upper half may have gone round before.
fn wrapped_counts(gmon: &Gmon, program: &Program) -> Option<String> {
    let is_suspect = |count: u64| count == 0 || (1 << 31..1 << 32).contains(&count);
    let arcs = gmon.arcs.iter().filter(|&(_, &count)| is_suspect(count));
    let names = listed(arcs.filter_map(|(ends, _)| program.image.function_at(ends.1)))?;
    Some(format!(
        "has counts at or near the limit of 32 bits, for {names}. They may have wrapped, and be too \
         low by a multiple of 4,294,967,296."
    ))
}

fn wrapped_bins(gmon: &Gmon, program: &Program) -> Option<String> {
    let full = gmon.bins().filter(|(.., ticks)| (1 << 15..1 << 16).contains(ticks));
    let last = full.map(|(_, units, _)| ElfAddr((units.end - 1).saturating_mul(UNIT)));
    let names = listed(last.filter_map(|address| program.image.function_at(address)))?;
    Some(format!(
        "has histogram bins at or near the limit of 16 bits, in {names}. They may have wrapped or \
         saturated, which loses time in steps of {:.0} s.",
        65_536.0 / f64::from(gmon.rate)
    ))
}

/// The functions that count their calls and have surely run, but that no call leads to.
fn uncalled(gmon: &Gmon, program: &Program) -> Option<String> {
    let symbols: Vec<_> = program.image.symbols().iter().collect();
    let holder = |address: u64| {
        let index =
            symbols.partition_point(|symbol| symbol.addresses.start <= address).checked_sub(1)?;
        symbols[index].addresses.contains(&address).then_some(index)
    };
    let mut active = IndexSet::<usize, FxBuildHasher>::default();
    for (_, units, _) in gmon.bins() {
        // A bin across two functions proves nothing about either.
        let ends = [units.start, units.end].map(|unit| unit.saturating_mul(UNIT));
        active.extend(holder(ends[0]).filter(|&first| Some(first) == holder(ends[1] - 1)));
    }
    let (mut calls, mut called) = (Vec::new(), Vec::new());
    for (&(caller, callee), &count) in &gmon.arcs {
        let Some(callee) = holder(callee.0) else { continue };
        let site = program.call_site(gmon.origin, caller, symbols[callee].addresses.start);
        let callee = active.insert_full(callee).0;
        match holder(site.unwrap_or(caller).0) {
            Some(caller) => {
                calls.push(Call { caller: active.insert_full(caller).0, callee, count })
            }
            None => called.push(callee),
        }
    }

    let mut graph = CallGraph::new(active.len(), calls);
    called.into_iter().for_each(|callee| graph.groups[graph.group_of[callee]].entries = 1);
    let is_expected = |symbol: &Symbol| {
        &*symbol.name == "main"
            || symbol.name.starts_with("_GLOBAL__sub_")
            || !program.image.calls_counter(symbol.addresses.clone())
    };
    let roots = graph.groups.iter().filter(|group| group.entries == 0);
    let roots = roots.map(|group| group.members.iter().map(|&member| symbols[active[member]]));
    let names =
        listed(roots.filter(|members| !members.clone().any(is_expected)).flatten().cloned())?;
    Some(format!(
        "has time or callees for {names}, but no call that leads there, so the calls can't add up. \
         glibc drops calls from outside the program, as of a thread's function, a callback or a \
         signal handler. Their time reaches no caller."
    ))
}

fn threads(program: &Program) -> Option<String> {
    let starts = |name: &str| THREAD_STARTERS.iter().any(|starter| name.starts_with(starter));
    let text = "comes from a program that can start threads. glibc drops the calls that one thread \
                makes while another is being counted, so counts may be far too low. `arcprof \
                record` counts them all.";
    program.links(starts).then(|| text.into())
}

pub fn of(gmon: &Gmon, program: &Program) -> Vec<Doubt> {
    if let Some(text) = other_build(gmon, program) {
        return vec![Doubt { text, loses_calls: true }];
    }
    let mut doubts = Vec::new();
    if gmon.origin == Origin::Glibc {
        doubts
            .extend([(wrapped_counts(gmon, program), true), (wrapped_bins(gmon, program), false)]);
    }
    if gmon.origin != Origin::Arcprof {
        doubts.extend([(uncalled(gmon, program), true), (threads(program), true)]);
    }
    let doubt = |(text, loses_calls): (Option<_>, _)| Some(Doubt { text: text?, loses_calls });
    doubts.into_iter().filter_map(doubt).collect()
}
