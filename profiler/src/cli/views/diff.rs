//! `arcprof diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::destination::Destination;
use super::{Filters, TextOrJson};
use crate::analysis::diff::{Change, Comparison};
use crate::cli::input::{Bound, Bounds, Reader, moment};
use crate::profile::printable;
use crate::report::diff;
use crate::report::words::{calls, quantity};

const ROWS: usize = 20;
/// The exit status when calls grew too much. 1 and 2 say that nothing was checked.
const CALLS_GREW: u8 = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("windows").multiple(true))]
pub struct Arguments {
    /// The profile from before, or a folder of several runs
    old: PathBuf,
    /// The profile from after [default: OLD, to compare two windows of it]
    #[arg(required_unless_present = "windows")]
    new: Option<PathBuf>,
    /// Like --from, for the old profile alone
    #[arg(long, value_name = "TIME", value_parser = moment, group = "windows")]
    old_from: Option<Bound>,
    /// Like --to, for the old profile alone
    #[arg(long, value_name = "TIME", value_parser = moment, group = "windows")]
    old_to: Option<Bound>,
    /// Like --from, for the new profile alone
    #[arg(long, value_name = "TIME", value_parser = moment, group = "windows")]
    new_from: Option<Bound>,
    /// Like --to, for the new profile alone
    #[arg(long, value_name = "TIME", value_parser = moment, group = "windows")]
    new_to: Option<Bound>,
    /// Compare shares of each program's time, and not seconds
    #[arg(long)]
    shares: bool,
    /// For people, or for scripts
    #[arg(long, default_value = "text")]
    format: TextOrJson,
    /// Exit with status 3 if any function's calls grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_on_calls: Option<f64>,
    /// Let a function gain up to this many calls, whatever percentage that is
    #[arg(long, value_name = "N", requires = "fail_on_calls", default_value_t = 0)]
    allow_calls: u64,
    /// Compare inlined code as functions of its own
    #[arg(long)]
    inlines: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    reader: Reader,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("give a number from 0, such as 5 or 0.5")
}

/// The functions whose calls grew too much, the greatest growth first.
///
/// A check that can't be trusted is an error, so that it never passes by chance.
fn regressions(comparison: &Comparison, percent: f64, allowed: u64) -> Result<Vec<&Change>> {
    for (side, name) in comparison.sides.iter().zip(["old", "new"]) {
        ensure!(
            side.totals.calls.is_some() && !side.totals.misses_calls(&side.profile),
            "cannot check calls: the {name} profile did not count them all\n  \
             `arcprof report` on it says why."
        );
    }
    ensure!(
        comparison.calls().change().is_some(),
        "cannot check calls: none of these functions has a count"
    );
    let grew = |it: &&Change| it.calls.exceeds(percent) && it.calls.change() > Some(allowed.into());
    let mut regressions: Vec<_> = comparison.functions.iter().filter(grew).collect();
    regressions.sort_by_key(|change| std::cmp::Reverse(change.calls.change()));
    Ok(regressions)
}

/// Names the functions that the check has had to leave out.
fn warn_of_unchecked(comparison: &Comparison) {
    let unchecked = comparison.functions.iter().filter(|change| change.is_half_counted());
    let names = Vec::from_iter(unchecked.map(|change| printable(&change.name)));
    if names.is_empty() {
        return;
    }
    let functions = quantity(names.len() as u64, "function");
    let mut text =
        format!("only one profile counted the calls of {functions}, which the check leaves out:");
    for name in names.iter().take(ROWS) {
        text += &format!("\n  {name}");
    }
    if names.len() > ROWS {
        text += &format!("\n  and {} more", names.len() - ROWS);
    }
    let _ = writeln!(io::stderr(), "warning: {text}");
}

fn announce(regressions: &[&Change], percent: f64) -> io::Result<()> {
    let mut err = io::stderr();
    let functions = quantity(regressions.len() as u64, "function");
    writeln!(err, "arcprof: the calls of {functions} grew by more than {percent}%")?;
    regressions.iter().take(ROWS).try_for_each(|change| {
        let ([old, new], [_, share]) = (change.calls.0.map(calls), diff::growth(change.calls));
        writeln!(err, "  {}: {old} -> {new} ({share})", printable(&change.name))
    })
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { old, new, format, destination, filters, reader, .. } = arguments;
    let sink = destination.open()?;
    let read = |side, path: &PathBuf, from: Option<Bound>, to: Option<Bound>| {
        let bounds = Bounds { from: from.or(reader.bounds.from), to: to.or(reader.bounds.to) };
        let read =
            reader.sum_within(std::slice::from_ref(path), bounds).map(|it| (it.profile, it.window));
        match from.or(to) {
            Some(_) => read.with_context(|| format!("with --{side}-from and --{side}-to")),
            None => read,
        }
    };
    let sides = [
        read("old", &old, arguments.old_from, arguments.old_to)?,
        read("new", new.as_ref().unwrap_or(&old), arguments.new_from, arguments.new_to)?,
    ];
    let comparison = &Comparison::of(sides, &filters.filter, &filters.steering, arguments.inlines)?;
    let check = |percent| regressions(comparison, percent, arguments.allow_calls);
    let regressions = arguments.fail_on_calls.map(check).transpose()?;
    let layout = destination.layout(filters.top_or(format.rows(ROWS)));
    sink.write(|out| match format {
        TextOrJson::Text => diff::write_text(out, comparison, layout, arguments.shares),
        TextOrJson::Json => diff::write_json(out, comparison, layout.top, regressions.as_deref()),
    })?;
    if regressions.is_some() {
        warn_of_unchecked(comparison);
    }
    let (Some(regressions @ [_, ..]), Some(percent)) =
        (regressions.as_deref(), arguments.fail_on_calls)
    else {
        return Ok(0);
    };
    let _ = announce(regressions, percent);
    Ok(CALLS_GREW)
}
