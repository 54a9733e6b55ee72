//! The changes from one profile to another, as text and as JSON.

mod json;
mod tables;

use std::cmp::Reverse;
use std::io::{self, Write};

pub use json::write_json;
use tables::Tables;

use super::layout::Layout;
use super::overview;
use super::words::{calls, grouped, quantity};
use crate::analysis::diff::{Change, Comparison, Counts, OwnAndTotal, Side, Times};

/// The change in a count, and that as a percentage.
pub fn growth(counts: Counts) -> [String; 2] {
    let Some(change) = counts.change() else { return ["-".into(), "-".into()] };
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    let share = match counts.0 {
        _ if change == 0 => String::new(),
        [Some(old @ 1..), _] => format!("{:+.1}%", 100.0 * change as f64 / old as f64),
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

fn notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = Vec::new();
    let [old, new] =
        comparison.sides.each_ref().map(|it| overview::warnings(&it.profile, &it.totals));
    for (side, own, other) in [("Old", &old, &new), ("New", &new, &old)] {
        let alone = own.iter().filter(|note| !other.contains(note));
        notes.extend(alone.map(|note| format!("{side}: {note}")));
    }
    notes.extend(old.into_iter().filter(|note| new.contains(note)));
    if let count @ 1.. = comparison.functions.iter().filter(|it| it.is_half_counted()).count() {
        let functions = quantity(count as u64, "function");
        notes.push(format!(
            "Only one profile counted the calls of {functions}, which are not compared."
        ));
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
        let [old, new] = [old, new].map(|it| it.bounds_ns.end - it.bounds_ns.start);
        if old.abs_diff(new) > old / 20 {
            notes.push(
                "The two windows differ in length. --shares compares shares of the time.".into(),
            );
        }
    }
    notes
}

/// Times are shown in seconds, or else `as_shares` of each program's time.
pub fn write_text(
    out: &mut dyn Write,
    comparison: &Comparison,
    layout: Layout,
    as_shares: bool,
) -> io::Result<()> {
    let tables = Tables::new(comparison, layout.top);
    let command = |side: &Side| {
        let runs = &side.totals.runs;
        let count = if runs.len() > 1 { format!(" ({} runs)", runs.len()) } else { String::new() };
        super::subject(&side.profile, runs) + &count
    };
    let [old, new] = comparison.sides.each_ref().map(|side| side.totals.cpu_seconds);
    let share =
        if old > 0.0 { format!(" ({:+.1}%)", 100.0 * (new - old) / old) } else { String::new() };
    let all_calls = match (comparison.calls().change(), count_cells(comparison.calls())) {
        (None, _) => "not counted in both".into(),
        (Some(0), [old, ..]) => format!("{old} in both"),
        (_, [old, new, change, share]) => format!("{old} -> {new}, {change} ({share})"),
    };
    layout.title(out, "Changes from the old profile to the new")?;
    let facts = [
        ("Old", command(&comparison.sides[0])),
        ("New", command(&comparison.sides[1])),
        ("CPU time", format!("{old:.3} s -> {new:.3} s, {:+.3} s{share}", new - old)),
        ("Calls", all_calls),
    ];
    for (heading, text) in
        facts.into_iter().chain(notes(comparison).into_iter().map(|it| ("Note", it)))
    {
        overview::write_fact(out, layout.width, heading, &text)?;
    }

    if comparison.functions.iter().any(|change| change.seconds.is_some()) {
        let what = if as_shares { "Share of the time" } else { "Time" };
        let error = if comparison.has_spread() { "spread of the runs" } else { "sampling error" };
        layout.heading(out, &format!("{what}: a change in parentheses is within the {error}"))?;
        tables.time(as_shares).write(out, layout)?;
        if !comparison.has_spread() {
            let advice =
                "Runs also differ by chance. Give several a side, to take that into the error.";
            writeln!(out, "{}", textwrap::fill(advice, layout.width))?;
        }
    } else {
        layout.heading(out, "Time: not sampled in both")?;
    }
    let is_timed = |change: &&Change| change.latency.iter().any(Option::is_some);
    if let timed @ [_, ..] = &Vec::from_iter(comparison.functions.iter().filter(is_timed))[..] {
        layout.heading(out, "Latency: wall time from entry to return")?;
        tables.latency(timed).write(out, layout)?;
    }
    let is_changed = |it: &&Change| it.calls.change().is_some_and(|change| change != 0);
    let mut changed: Vec<_> = comparison.functions.iter().filter(is_changed).collect();
    changed.sort_by_key(|change| rank_by_calls(change));
    match (comparison.calls().change(), &changed[..]) {
        (None, _) => Ok(()),
        (_, []) => layout.heading(out, "Calls: no function's count has changed"),
        _ => {
            layout.heading(out, "Calls: each count that changed, and its callers (<-)")?;
            tables.calls(&changed).write(out, layout)
        }
    }
}
