//! The changes from one profile to another, as text and as JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use serde_json::{Value, json};

use super::json::{Percentiles, WindowRow};
use super::layout::{BETTER, FAINT, Layout, WORSE};
use super::shorten::Shortener;
use super::table::{Label, Table};
use super::words::{calls, grouped, latency, marked, percent, quantity, seconds};
use super::{json, overview};
use crate::analysis::diff::{Change, Comparison, Counts, OwnAndTotal, Side, Times};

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

/// Changes of own time that are beyond the error come first, then those of total time.
fn rank_by_time(times: Option<OwnAndTotal>) -> impl Ord + use<> {
    let size = |times: Times| times.change().abs().to_bits();
    let sure = |times: Times| if times.is_within_error() { 0 } else { size(times) };
    Reverse(times.map(|[own, total]| (sure(own), sure(total), size(own))))
}

fn rank_by_calls(change: &Change) -> impl Ord + use<> {
    Reverse(change.calls.change().map(i128::unsigned_abs))
}

/// The tables of the text.
struct Tables<'a> {
    comparison: &'a Comparison,
    /// In order, and each once.
    names: Vec<&'a str>,
    shortener: Shortener<'a>,
    top: usize,
}

impl<'a> Tables<'a> {
    fn new(comparison: &'a Comparison, top: usize) -> Self {
        let changes = comparison.functions.iter();
        let callers = changes.clone().flat_map(|change| &change.callers).map(|it| &*it.0);
        let mut names = Vec::from_iter(changes.map(|change| &*change.name).chain(callers));
        names.sort_unstable();
        names.dedup();
        let shortener = Shortener::new(names.iter().map(|&name| (name, false)));
        Tables { comparison, names, shortener, top }
    }

    fn name(&self, name: &str) -> Label<'_> {
        let among = self.names.binary_search(&name).ok().map(|at| (&self.shortener, at));
        Label { among, ..Label::plain(name) }
    }

    fn label(&self, change: &Change) -> Label<'_> {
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
        Label { after, needs_after: change.has_namesake, ..self.name(&change.name) }
    }

    fn time(&self, as_shares: bool) -> Table<'_, 5> {
        let [old, new] =
            if as_shares { ["old self", "new self"] } else { ["old self s", "new self s"] };
        let mut table = Table::new([old, new, "change", "±", "of total"], "function");
        let figure = |value: f64| if as_shares { percent(value, 1.0) } else { seconds(value) };
        let cell = |times: Times, is_estimate| {
            let sign = if times.change() < 0.0 { '-' } else { '+' };
            let figure = marked(format!("{sign}{}", figure(times.change().abs())), is_estimate);
            if times.is_within_error() { format!("({figure})") } else { figure + " " }
        };
        let times = |change: &Change| if as_shares { change.shares } else { change.seconds };
        let timed = self.comparison.functions.iter().filter_map(|it| Some((it, times(it)?)));
        // Without a time or a count of its own, a function such as libc's start says nothing new.
        let mut rows = Vec::from_iter(timed.filter(|(change, [own, total])| {
            own.values != [0.0; 2] || !total.is_within_error() && change.calls.0 != [None; 2]
        }));
        rows.sort_by_key(|&(_, times)| rank_by_time(Some(times)));
        for &(change, [own, total]) in rows.iter().take(self.top) {
            let style = match (own.is_within_error(), total.is_within_error()) {
                (false, _) => direction(own.change() > 0.0),
                (true, false) => Style::new(),
                (true, true) => FAINT,
            };
            let [old, new] = own.values.map(figure);
            let total = cell(total, self.comparison.is_estimated());
            let cells = [old, new, cell(own, false), figure(own.error), total];
            table.row(cells, self.label(change).styled(style));
        }
        table.rest("", rows.len(), self.top);
        table
    }

    fn calls(&self, changed: &[&Change]) -> Table<'_, 4> {
        let mut table = Table::new(["old calls", "new calls", "change", ""], "function");
        let room = if self.top == usize::MAX { self.top } else { CALLERS };
        for change in changed.iter().take(self.top) {
            let style = direction(change.calls.change() > Some(0));
            table.row(count_cells(change.calls), self.label(change).styled(style));
            let callers =
                Vec::from_iter(change.callers.iter().filter(|it| it.1.change() != Some(0)));
            for (name, counts) in callers.iter().take(room) {
                let label = Label { before: "  <- ", style: FAINT, ..self.name(name) };
                table.row(count_cells(*counts), label);
            }
            table.rest("  <- ", callers.len(), room);
        }
        table.rest("", changed.len(), self.top);
        table
    }

    fn latency(&self, timed: &[&Change]) -> Table<'_, 6> {
        let mut table = Table::new(["", "timed", "median", "90%", "99%", "longest"], "function");
        for change in timed.iter().take(self.top) {
            let sides = change.latency.each_ref().map(Option::as_ref);
            let figures = sides.map(|side| side?.figures());
            for (at, side) in ["old", "new"].into_iter().enumerate() {
                let count = calls(sides[at].map(|it| it.histogram.calls()));
                let [a, b, c, d] =
                    figures[at].map_or(["-"; 4].map(String::from), |it| it.map(latency));
                let label = if at == 0 { self.label(change) } else { Label::default() };
                table.row([side.into(), count, a, b, c, d], label);
            }
            if let [Some(old), Some(new)] = figures {
                let growth =
                    |at: usize| format!("{:+.0}%", 100.0 * (new[at] / old[at].max(1e-9) - 1.0));
                let [a, b, c, d] = std::array::from_fn(growth);
                table.row(["change".into(), String::new(), a, b, c, d], Label::default());
            }
        }
        table.rest("", timed.len(), self.top);
        table
    }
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

fn counts(counts: Counts) -> Value {
    let change = counts.change().map(|it| serde_json::to_value(it).unwrap_or(json!(it as f64)));
    json!({"old": counts.0[0], "new": counts.0[1], "change": change})
}

fn times(both: Option<OwnAndTotal>, which: usize) -> Value {
    both.map(|both| both[which]).map_or(Value::Null, |times| {
        json!({
            "old": times.values[0],
            "new": times.values[1],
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
    let side = |Side { profile, totals, window, .. }: &Side| {
        json!({
            "command": profile[totals.runs[0]].command,
            "cpu_seconds": totals.cpu_seconds,
            "samples": totals.samples,
            "runs": totals.runs.len(),
            "window": window.as_ref().map(WindowRow::of),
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
            "self_seconds": times(change.seconds, 0),
            "total_seconds": times(change.seconds, 1),
            "self_share": times(change.shares, 0),
            "total_share": times(change.shares, 1),
            "latency": change.latency.iter().any(Option::is_some).then(|| {
                let [old, new] = change.latency.each_ref().map(|it| it.as_ref().map(Percentiles::of));
                json!({"old": old, "new": new})
            }),
            "callers": Vec::from_iter(change.callers.iter().map(caller)),
        })
    };
    let mut rows: Vec<_> = comparison.functions.iter().collect();
    rows.sort_by_cached_key(|change| (rank_by_time(change.seconds), rank_by_calls(change)));
    let report = json!({
        "schema": 1,
        "old": side(&comparison.sides[0]),
        "new": side(&comparison.sides[1]),
        "estimated": comparison.is_estimated(),
        "error_from_spread": comparison.has_spread(),
        "calls": counts(comparison.calls()),
        "notes": notes(comparison),
        "regressions": regressions.map(|all| Vec::from_iter(all.iter().map(|it| &it.name))),
        "functions": Vec::from_iter(rows.into_iter().take(top).map(function)),
    });
    json::pretty(out, &report)
}
