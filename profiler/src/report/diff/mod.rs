//! The changes from one profile to another, as text, as Markdown and as JSON.

mod amounts;
mod json;
mod tables;

use std::cmp::Reverse;
use std::io;

pub use amounts::failures;
pub use json::write_json;
use tables::Tables;

use super::markup::{Document, Markup};
use super::overview;
use super::words::{calls, grouped, quantity};
use crate::analysis::DISTORTED;
use crate::analysis::diff::{
    Change, Checks, Comparison, Counts, MeasureChange, OwnAndTotal, Side, Times,
};

const CPU_TIME: &str = "CPU time";

/// The change in a count, and that as a percentage.
pub fn growth(counts: Counts) -> [String; 2] {
    let Some(change) = counts.change() else { return ["-".into(), "-".into()] };
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    let share = match counts.0 {
        _ if change == 0 => String::new(),
        [Some(old @ 1..), _] => {
            let percent = 100.0 * change as f64 / old as f64;
            let decimals = match percent.abs() {
                1.0.. => 1,
                0.01.. => 3,
                _ => 5,
            };
            format!("{percent:+.decimals$}%")
        }
        _ => "new".into(),
    };
    [format!("{sign}{}", grouped(change.unsigned_abs() as u64)), share]
}

fn count_cells(counts: Counts) -> [String; 4] {
    let ([old, new], [change, share]) = (counts.0.map(calls), growth(counts));
    [old, new, change, share]
}

/// Changes of own time that are beyond the error come first, then those of total time.
fn rank_by_time(times: Option<OwnAndTotal>) -> impl Ord + use<> {
    let size = |times: Times| times.change().abs().to_bits();
    let sure = |times: Times| if times.is_within_error() { 0 } else { size(times) };
    Reverse(times.map(|[own, total]| (sure(own), sure(total), size(own))))
}

fn rank_by_calls(change: &Change) -> impl Ord + use<> {
    Reverse(change.calls.change().map(i128::unsigned_abs))
}

fn notes_on_measures(comparison: &Comparison) -> Option<String> {
    let Some(change) = comparison.measures.first() else {
        let mut sides = comparison.sides.iter();
        let measure = sides.find_map(|side| Some(&side.profile[side.totals.main_measure()?.id]))?;
        return Some(format!(
            "Only one profile counted {}, which are not compared.",
            measure.noun()
        ));
    };
    (!change.half_counted.is_empty()).then(|| {
        format!(
            "Only one profile counted the {} of {}, which are in its total and are not compared.",
            change.measure.noun(),
            quantity(change.half_counted.len() as u64, "function")
        )
    })
}

fn notes(comparison: &Comparison, checks: &Checks) -> Vec<String> {
    let mut notes = Vec::new();
    let [old, new] =
        comparison.sides.each_ref().map(|side| overview::warnings(&side.profile, &side.totals));
    for (side, own, other) in [("Old", &old, &new), ("New", &new, &old)] {
        let alone = own.iter().filter(|note| !other.contains(note));
        notes.extend(alone.map(|note| format!("{side}: {note}")));
    }
    notes.extend(old.into_iter().filter(|note| new.contains(note)));
    if let count @ 1.. =
        comparison.functions.iter().filter(|change| change.is_half_counted()).count()
    {
        let functions = quantity(count as u64, "function");
        notes.push(format!(
            "Only one profile counted the calls of {functions}, which are not compared."
        ));
    }
    notes.extend(notes_on_measures(comparison));
    match &checks.instructions {
        Some(check) => notes.extend(check.warnings.iter().cloned()),
        None => notes.extend(comparison.differences_in_conditions()),
    }
    let [old, new] = comparison.sides.each_ref().map(|side| side.totals.runs.len() as u64);
    if old != new {
        notes.push(format!(
            "The old figures are the sum of {}, and the new of {new}. --shares compares shares of \
             the time.",
            quantity(old, "run")
        ));
    }
    if let [Some(old), Some(new)] = comparison.sides.each_ref().map(|side| side.window.as_ref()) {
        let [old, new] = [old, new].map(|window| window.bounds_ns.end - window.bounds_ns.start);
        if old.abs_diff(new) > old / 20 {
            notes.push(
                "The two windows differ in length. --shares compares shares of the time.".into(),
            );
        }
    }
    notes
}

/// "1,000 -> 1,100, +100 (+10.0%)"
fn describe(counts: Counts, unit: &str) -> String {
    match (counts.change(), count_cells(counts)) {
        (None, _) => "not counted in both".into(),
        (Some(0), [old, ..]) => format!("{old}{unit} in both"),
        (_, [old, new, change, share]) => format!("{old} -> {new}{unit}, {change} ({share})"),
    }
}

fn facts(comparison: &Comparison, checks: &Checks) -> Vec<(&'static str, String)> {
    let command = |side: &Side| {
        let runs = &side.totals.runs;
        let count = if runs.len() > 1 { format!(" ({} runs)", runs.len()) } else { String::new() };
        super::subject(&side.profile, runs) + &count
    };
    let [old, new] = comparison.sides.each_ref().map(|side| side.totals.cpu_seconds);
    let share =
        if old > 0.0 { format!(" ({:+.1}%)", 100.0 * (new - old) / old) } else { String::new() };
    let mut facts = vec![
        ("Old", command(&comparison.sides[0])),
        ("New", command(&comparison.sides[1])),
        (CPU_TIME, format!("{old:.3} s -> {new:.3} s, {:+.3} s{share}", new - old)),
        ("Calls", describe(comparison.calls(), "")),
    ];
    for MeasureChange { measure, whole, .. } in &comparison.measures {
        facts.push(("Counted", describe(whole.counts, &format!(" {}", measure.unit_word()))));
    }
    facts.extend(amounts::verdicts(checks).into_iter().map(|verdict| ("Check", verdict)));
    facts.extend(notes(comparison, checks).into_iter().map(|note| ("Note", note)));
    facts
}

fn write_amounts(document: &mut Document, change: &MeasureChange) -> io::Result<()> {
    let (mut noun, top) = (change.measure.noun(), document.layout.top);
    noun[..1].make_ascii_uppercase();
    if !change.regions.is_empty() {
        document.heading(&format!("{noun}: each region, with those inside it"))?;
        document.table(&amounts::regions(change, top))?;
    }
    if change.whole.functions.is_empty() {
        return document.heading(&format!("{noun}: no function's count has changed"));
    }
    document.heading(&format!("{noun}: each function whose own count changed, and its lines"))?;
    document.table(&amounts::functions(&change.whole, top))
}

fn write_time(
    document: &mut Document,
    comparison: &Comparison,
    tables: &Tables,
    as_shares: bool,
) -> io::Result<()> {
    if comparison.functions.iter().all(|change| change.seconds.is_none()) {
        return document.heading("Time: not sampled in both");
    }
    let what = if as_shares { "Share of the time" } else { "Time" };
    let error = if comparison.has_spread() { "spread of the runs" } else { "sampling error" };
    document.heading(&format!("{what}: a change in parentheses is within the {error}"))?;
    document.table(&tables.time(as_shares))?;
    if !comparison.has_spread() {
        document.paragraph(
            "Runs also differ by chance. Give several a side, to take that into the error.",
        )?;
    }
    Ok(())
}

/// Times are shown in seconds, or else `as_shares` of each program's time.
pub fn write(
    document: &mut Document,
    comparison: &Comparison,
    checks: &Checks,
    as_shares: bool,
) -> io::Result<()> {
    let tables = Tables::new(comparison, document.layout.top);
    document.title("Changes from the old profile to the new")?;
    // Counting distorts time, and the readers of a pull request have no use for that.
    let has_time = comparison.measures.is_empty() || document.markup == Markup::Text;
    for (heading, text) in facts(comparison, checks) {
        if has_time || heading != CPU_TIME && text != DISTORTED {
            document.fact(heading, &text)?;
        }
    }
    if let Some(change) = comparison.measures.first() {
        write_amounts(document, change)?;
    }
    if has_time {
        write_time(document, comparison, &tables, as_shares)?;
    }
    let is_timed = |change: &&Change| change.latency.iter().any(Option::is_some);
    if let timed @ [_, ..] = &Vec::from_iter(comparison.functions.iter().filter(is_timed))[..] {
        document.heading("Latency: wall time from entry to return")?;
        document.table(&tables.latency(timed))?;
    }
    let is_changed = |row: &&Change| row.calls.change().is_some_and(|change| change != 0);
    let mut changed: Vec<_> = comparison.functions.iter().filter(is_changed).collect();
    changed.sort_by_key(|change| rank_by_calls(change));
    match (comparison.calls().change(), &changed[..]) {
        (None, _) => Ok(()),
        (_, []) => document.heading("Calls: no function's count has changed"),
        _ => {
            document.heading("Calls: each count that changed, and its callers (<-)")?;
            document.table(&tables.calls(&changed))
        }
    }
}
