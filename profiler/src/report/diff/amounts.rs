//! The changes in a measure, as tables and as the sentences of a check.

use super::tables::direction;
use super::{count_cells, growth};
use crate::analysis::diff::{
    Checks, Counts, FunctionChange, InstructionCheck, LineChange, MeasureChange, Scope,
};
use crate::profile::printable;
use crate::report::layout::FAINT;
use crate::report::table::{Label, Table};
use crate::report::words::{calls, quantity};

/// How many lines are listed under a function, unless every row is asked for.
const LINES: usize = 3;
/// How many regions and functions the message of a failed check names.
const BLAMED_REGIONS: usize = 20;
const BLAMED_FUNCTIONS: usize = 5;
const BLAMED_CALLEES: usize = 20;

/// `file.c:12`, by the number that the line has now.
fn place(line: &LineChange) -> String {
    let name = line.path.rsplit('/').next().unwrap_or_default();
    match line.numbers {
        [_, Some(number)] => format!("{name}:{number}"),
        [old, None] => format!("{name}:{} (old source)", old.unwrap_or_default()),
    }
}

fn holder(line: &LineChange) -> String {
    line.inlined.as_ref().map(|name| format!(" in {name}")).unwrap_or_default()
}

fn size(counts: Counts) -> std::cmp::Reverse<Option<u128>> {
    std::cmp::Reverse(counts.change().map(i128::unsigned_abs))
}

pub fn regions(change: &MeasureChange, top: usize) -> Table<'_, 4> {
    let mut table = Table::new(["old", "new", "change", ""], "region");
    let mut regions = Vec::from_iter(&change.regions);
    // One that only a single profile has comes first.
    regions.sort_by_key(|scope| (scope.counts.change().is_some(), size(scope.counts)));
    for scope in regions.iter().take(top) {
        let label = Label::plain(scope.region.clone().unwrap_or_default());
        let label = match scope.counts.change() {
            None | Some(0) => label,
            Some(change) => label.styled(direction(change > 0)),
        };
        table.row(count_cells(scope.counts), label);
    }
    table.rest("", regions.len(), top);
    table
}

pub fn functions(scope: &Scope, top: usize) -> Table<'_, 4> {
    let mut table = Table::new(["old", "new", "change", ""], "function");
    let mut functions = Vec::from_iter(&scope.functions);
    functions.sort_by_key(|function| size(function.counts));
    let room = if top == usize::MAX { top } else { LINES };
    for function in functions.iter().take(top) {
        let is_plain = function.is_in_program || function.name.starts_with(&function.module);
        let after = if is_plain { String::new() } else { format!(" ({})", function.module) };
        let label = Label { after, ..Label::plain(&*function.name) };
        table.row(
            count_cells(function.counts),
            label.styled(direction(function.counts.change() > Some(0))),
        );
        let mut lines = Vec::from_iter(&function.lines);
        lines.sort_by_key(|line| size(line.counts));
        for line in lines.iter().take(room) {
            let label = Label {
                before: "  at ",
                after: holder(line),
                style: FAINT,
                ..Label::plain(place(line))
            };
            table.row(count_cells(line.counts), label);
        }
        table.rest("  at ", lines.len(), room);
    }
    table.rest("", functions.len(), top);
    table
}

/// `NAME: 100 -> 110 (+10.0%)`
fn blame(depth: usize, name: &str, counts: Counts) -> String {
    let ([old, new], [_, share]) = (counts.0.map(calls), growth(counts));
    format!("\n{}{}: {old} -> {new} ({share})", "  ".repeat(depth), printable(name))
}

fn blame_function(function: &FunctionChange) -> String {
    let mut text = blame(2, &function.name, function.counts);
    for line in function.lines.iter().filter(|line| line.counts.change() > Some(0)).take(LINES) {
        text += &blame(3, &(place(line) + &holder(line)), line.counts);
    }
    text
}

fn blame_instructions(check: &InstructionCheck) -> String {
    let mut text = format!("instructions grew by more than {}%", check.percent);
    for scope in check.grown.iter().take(BLAMED_REGIONS) {
        let name =
            scope.region.as_ref().map_or("in all".into(), |name| format!("in the region {name}"));
        text += &blame(1, &name, scope.counts);
        let grown = scope.functions.iter().filter(|function| function.counts.change() > Some(0));
        text.extend(grown.take(BLAMED_FUNCTIONS).map(blame_function));
    }
    if let more @ 1.. = check.grown.len().saturating_sub(BLAMED_REGIONS) {
        text += &format!("\n  and in {} more", quantity(more as u64, "region"));
    }
    text
}

/// A message for each check that has failed, with the causes on further lines.
pub fn failures(checks: &Checks) -> Vec<String> {
    let mut messages = Vec::new();
    if let Some(check) = checks.calls.as_ref().filter(|check| !check.grown.is_empty()) {
        let functions = quantity(check.grown.len() as u64, "function");
        let mut text = format!("the calls of {functions} grew by more than {}%", check.percent);
        for change in check.grown.iter().take(BLAMED_CALLEES) {
            text += &blame(1, &change.name, change.calls);
        }
        messages.push(text);
    }
    let failed = checks.instructions.as_ref().filter(|check| !check.grown.is_empty());
    messages.extend(failed.map(blame_instructions));
    messages
}

/// A sentence for each check, whether it has passed or failed.
pub fn verdicts(checks: &Checks) -> Vec<String> {
    let mut verdicts = Vec::new();
    if let Some(InstructionCheck { percent, grown, .. }) = &checks.instructions {
        let regions = grown.iter().filter(|scope| scope.region.is_some()).count() as u64;
        let mut places = Vec::from_iter((regions < grown.len() as u64).then(|| "all".to_owned()));
        places.extend((regions > 0).then(|| quantity(regions, "region")));
        verdicts.push(match &places[..] {
            [] => format!("passed: instructions grew by no more than {percent}%"),
            _ => format!(
                "FAILED: instructions grew by more than {percent}% in {}",
                places.join(" and in ")
            ),
        });
    }
    if let Some(check) = &checks.calls {
        let percent = check.percent;
        verdicts.push(match check.grown.len() as u64 {
            0 => format!("passed: no function's calls grew by more than {percent}%"),
            count => format!(
                "FAILED: the calls of {} grew by more than {percent}%",
                quantity(count, "function")
            ),
        });
    }
    verdicts
}
