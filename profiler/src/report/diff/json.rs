//! The changes as JSON. Fields may be added, and none is ever changed.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{notes, rank_by_calls, rank_by_time};
use crate::analysis::diff::{
    Change, Checks, Comparison, Counts, FunctionChange, LineChange, MeasureChange, OwnAndTotal,
    Scope, Side,
};
use crate::profile::INSTRUCTIONS;
use crate::report::json::{Percentiles, WindowRow, pretty};

fn latency(change: &Change) -> Value {
    match change.latency.each_ref().map(|side| side.as_ref().map(Percentiles::of)) {
        [None, None] => Value::Null,
        [old, new] => json!({"old": old, "new": new}),
    }
}

fn counts(counts: Counts) -> Value {
    let change =
        counts.change().map(|change| serde_json::to_value(change).unwrap_or(json!(change as f64)));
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

fn line(change: &LineChange) -> Value {
    json!({
        "file": change.path,
        "old_line": change.numbers[0],
        "new_line": change.numbers[1],
        "inlined": change.inlined,
        "counts": counts(change.counts),
    })
}

fn scope(scope: &Scope, top: usize) -> Value {
    let function = |change: &FunctionChange| {
        json!({
            "name": change.name,
            "module": change.module,
            "counts": counts(change.counts),
            "lines": Vec::from_iter(change.lines.iter().map(line)),
        })
    };
    let mut row = counts(scope.counts);
    row["functions"] = scope.functions.iter().take(top).map(function).collect();
    if let Some(name) = &scope.region {
        row["name"] = json!(name);
    }
    row
}

fn measure(change: &MeasureChange, top: usize) -> Value {
    let mut row = scope(&change.whole, top);
    row["regions"] = change.regions.iter().map(|region| scope(region, top)).collect();
    row
}

pub fn write_json(
    out: &mut dyn Write,
    comparison: &Comparison,
    top: usize,
    checks: &Checks,
) -> io::Result<()> {
    let side = |side @ Side { profile, totals, window, .. }: &Side| {
        json!({
            "command": profile[totals.runs[0]].command,
            "cpu_seconds": totals.cpu_seconds,
            "samples": totals.samples,
            "runs": totals.runs.len(),
            "window": window.as_ref().map(WindowRow::of),
            "calls_exact": totals.is_exact(profile),
            "instructions_exact": side.measure_named(INSTRUCTIONS).is_some_and(|measure| measure.is_exact),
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
    let callees = checks.calls.as_ref().map(|check| check.grown.iter().map(|change| &change.name));
    let scopes =
        checks.instructions.as_ref().map(|check| check.grown.iter().map(|scope| &scope.region));
    let mut report = json!({
        "schema": 1,
        "old": side(&comparison.sides[0]),
        "new": side(&comparison.sides[1]),
        "estimated": comparison.is_estimated(),
        "error_from_spread": comparison.has_spread(),
        "calls": counts(comparison.calls()),
        "notes": notes(comparison, checks),
        "regressions": callees.map(Vec::from_iter),
        "instruction_regressions": scopes.map(Vec::from_iter),
        INSTRUCTIONS: null,
        "functions": Vec::from_iter(rows.into_iter().take(top).map(function)),
    });
    for change in &comparison.measures {
        report[&change.measure.name] = measure(change, top);
    }
    pretty(out, &report)
}
