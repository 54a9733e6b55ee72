//! The changes from one profile to another, as text and as JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use serde_json::{Value, json};

use super::layout::{BETTER, FAINT, Layout, WORSE};
use super::table::{Label, Table};
use super::words::{calls, grouped, marked, seconds};
use super::{json, overview};
use crate::analysis::diff::{Change, Comparison, Counts, Side, Times};

/// How many callers are listed under a function, unless every row is asked for.
const CALLERS: usize = 3;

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

fn direction(is_more: bool) -> Style {
    if is_more { WORSE } else { BETTER }
}

fn label(change: &Change) -> Label {
    // A function that is not counted may only have been missed by the samples.
    let state = match change.seen {
        _ if change.calls.change().is_none() => None,
        [true, true] => None,
        [true, false] => Some("gone"),
        [false, _] => Some("new"),
    };
    let module = change.has_namesake.then_some(&*change.module);
    let words = Vec::from_iter(module.into_iter().chain(state)).join(", ");
    let after = if words.is_empty() { words } else { format!(" ({words})") };
    Label { after, needs_after: change.has_namesake, ..Label::plain(&change.name) }
}

/// Changes of own time that are beyond the error come first, then those of total time.
fn rank_by_time(change: &Change) -> impl Ord + use<> {
    let sure = |times: Option<Times>| times.filter(|it| !it.is_within_error());
    let size = |times: Option<Times>| times.map_or(0, |it| it.change().abs().to_bits());
    Reverse((size(sure(change.own)), size(sure(change.total)), size(change.own)))
}

fn rank_by_calls(change: &Change) -> impl Ord + use<> {
    Reverse(change.calls.change().map(i128::unsigned_abs))
}

fn time_table(comparison: &Comparison, top: usize) -> Table<5> {
    let mut table = Table::new(["old self s", "new self s", "change", "±", "of total"], "function");
    let cell = |times: Times, is_estimate| {
        let figure = marked(format!("{:+.3}", times.change()), is_estimate);
        if times.is_within_error() { format!("({figure})") } else { figure + " " }
    };
    // Without a time or a count of its own, a function such as libc's start says nothing new.
    let timed = comparison.functions.iter().filter_map(|it| Some((it, it.own?, it.total?)));
    let mut rows: Vec<_> = timed
        .filter(|(change, own, total)| {
            own.seconds != [0.0; 2] || !total.is_within_error() && change.calls.0 != [None; 2]
        })
        .collect();
    rows.sort_by_key(|(change, ..)| rank_by_time(change));
    for &(change, own, total) in rows.iter().take(top) {
        let style = match (own.is_within_error(), total.is_within_error()) {
            (false, _) => direction(own.change() > 0.0),
            (true, false) => Style::new(),
            (true, true) => FAINT,
        };
        let [old, new] = own.seconds.map(seconds);
        let cells = [
            old,
            new,
            cell(own, false),
            seconds(own.error),
            cell(total, comparison.is_estimated()),
        ];
        table.row(cells, label(change).styled(style));
    }
    table.rest("", rows.len(), top);
    table
}

fn call_table(changed: &[&Change], top: usize) -> Table<4> {
    let mut table = Table::new(["old calls", "new calls", "change", ""], "function");
    let room = if top == usize::MAX { top } else { CALLERS };
    for change in changed.iter().take(top) {
        let style = direction(change.calls.change() > Some(0));
        table.row(count_cells(change.calls), label(change).styled(style));
        let callers: Vec<_> = change.callers.iter().filter(|it| it.1.change() != Some(0)).collect();
        for (name, counts) in callers.iter().take(room) {
            let label = Label { before: "  <- ", style: FAINT, ..Label::plain(name) };
            table.row(count_cells(*counts), label);
        }
        table.rest("  <- ", callers.len(), room);
    }
    table.rest("", changed.len(), top);
    table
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
        let functions = super::words::quantity(count as u64, "function");
        notes.push(format!(
            "Only one profile counted the calls of {functions}, which are not compared."
        ));
    }
    notes
}

pub fn write_text(out: &mut dyn Write, comparison: &Comparison, layout: Layout) -> io::Result<()> {
    let command = |side: &Side| side.profile[side.totals.runs[0]].command.join(" ");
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

    if comparison.functions.iter().any(|change| change.own.is_some()) {
        layout.heading(out, "Time: a change in parentheses is within the sampling error")?;
        time_table(comparison, layout.top).write(out, layout)?;
    } else {
        layout.heading(out, "Time: not sampled in both")?;
    }
    let is_changed = |it: &&Change| it.calls.change().is_some_and(|change| change != 0);
    let mut changed: Vec<_> = comparison.functions.iter().filter(is_changed).collect();
    changed.sort_by_key(|change| rank_by_calls(change));
    match (comparison.calls().change(), &changed[..]) {
        (None, _) => Ok(()),
        (_, []) => layout.heading(out, "Calls: no function's count has changed"),
        _ => {
            layout.heading(out, "Calls: each count that changed, and its callers (<-)")?;
            call_table(&changed, layout.top).write(out, layout)
        }
    }
}

fn counts(counts: Counts) -> Value {
    let change = counts.change().map(|it| serde_json::to_value(it).unwrap_or(json!(it as f64)));
    json!({"old": counts.0[0], "new": counts.0[1], "change": change})
}

fn times(times: Option<Times>) -> Value {
    times.map_or(Value::Null, |times| {
        json!({
            "old": times.seconds[0],
            "new": times.seconds[1],
            "change": times.change(),
            "error": times.error,
            "within_error": times.is_within_error(),
        })
    })
}

/// `regressions` are the functions that failed a check, if one was asked for.
pub fn write_json(
    out: &mut dyn Write,
    comparison: &Comparison,
    top: usize,
    regressions: Option<&[&Change]>,
) -> io::Result<()> {
    let side = |Side { profile, totals, .. }: &Side| {
        json!({
            "command": profile[totals.runs[0]].command,
            "cpu_seconds": totals.cpu_seconds,
            "samples": totals.samples,
            "calls_exact": totals.is_exact(profile),
            "estimated": totals.is_estimated,
        })
    };
    let function = |change: &Change| {
        let caller =
            |(name, calls): &(String, Counts)| json!({"name": name, "calls": counts(*calls)});
        json!({
            "name": change.name,
            "module": change.module,
            "in_old": change.seen[0],
            "in_new": change.seen[1],
            "calls": counts(change.calls),
            "self_seconds": times(change.own),
            "total_seconds": times(change.total),
            "callers": Vec::from_iter(change.callers.iter().map(caller)),
        })
    };
    let mut rows: Vec<_> = comparison.functions.iter().collect();
    rows.sort_by_cached_key(|change| (rank_by_time(change), rank_by_calls(change)));
    let report = json!({
        "schema": 1,
        "old": side(&comparison.sides[0]),
        "new": side(&comparison.sides[1]),
        "estimated": comparison.is_estimated(),
        "calls": counts(comparison.calls()),
        "notes": notes(comparison),
        "regressions": regressions.map(|all| Vec::from_iter(all.iter().map(|it| &it.name))),
        "functions": Vec::from_iter(rows.into_iter().take(top).map(function)),
    });
    json::pretty(out, &report)
}
