//! The changes as JSON. Fields may be added, and none is ever changed.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{notes, rank_by_calls, rank_by_time};
use crate::analysis::diff::{Change, Comparison, Counts, OwnAndTotal, Side};
use crate::report::json::{Percentiles, WindowRow, pretty};

fn latency(change: &Change) -> Value {
    match change.latency.each_ref().map(|side| side.as_ref().map(Percentiles::of)) {
        [None, None] => Value::Null,
        [old, new] => json!({"old": old, "new": new}),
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
            "latency": latency(change),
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
    pretty(out, &report)
}
