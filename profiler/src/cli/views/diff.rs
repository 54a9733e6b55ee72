//! `arcprof diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Filters;
use super::destination::Destination;
use crate::analysis::diff::{Checks, Comparison};
use crate::cli::input::{Bound, Bounds, Reader, moment};
use crate::cli::output::remark;
use crate::profile::printable;
use crate::report::diff;
use crate::report::layout::Layout;
use crate::report::markup::{Document, Markup};
use crate::report::words::quantity;

const ROWS: usize = 20;
/// The exit status when a count grew too much. 1 and 2 say that nothing was checked.
const GREW: u8 = 3;
/// The columns of a name in Markdown, where no terminal decides.
const MARKDOWN_WIDTH: usize = 100;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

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
    /// For a terminal, for a pull request or a CI job's summary, or for scripts
    #[arg(long, default_value = "text")]
    format: Format,
    /// Exit with status 3 if the instructions of the whole run, or of any region, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_on_instructions: Option<f64>,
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
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a number from 0, such as 5 or 0.5")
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

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { old, new, format, destination, filters, reader, .. } = arguments;
    let sink = destination.open()?;
    let read = |side, path: &PathBuf, from: Option<Bound>, to: Option<Bound>| {
        let bounds = Bounds { from: from.or(reader.bounds.from), to: to.or(reader.bounds.to) };
        let read = reader
            .sum_within(std::slice::from_ref(path), bounds)
            .map(|sum| (sum.profile, sum.window));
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
    let check_calls = |percent| comparison.check_calls(percent, arguments.allow_calls);
    let check_instructions = |percent| comparison.check_instructions(percent);
    let checks = &Checks {
        calls: arguments.fail_on_calls.map(check_calls).transpose()?,
        instructions: arguments.fail_on_instructions.map(check_instructions).transpose()?,
    };
    let layout = destination.layout(filters.top_or(ROWS));
    sink.write(|out| {
        let (markup, layout) = match format {
            Format::Json => {
                return diff::write_json(out, comparison, filters.top_or(usize::MAX), checks);
            }
            Format::Text => (Markup::Text, layout),
            Format::Markdown if destination.wide => (Markup::Markdown, layout),
            Format::Markdown => (Markup::Markdown, Layout { width: MARKDOWN_WIDTH, ..layout }),
        };
        diff::write(&mut Document { out, layout, markup }, comparison, checks, arguments.shares)
    })?;
    if checks.calls.is_some() {
        warn_of_unchecked(comparison);
    }
    for warning in checks.instructions.iter().flat_map(|check| &check.warnings) {
        remark("warning", warning);
    }
    for failure in diff::failures(checks) {
        let _ = writeln!(io::stderr(), "arcprof: {failure}");
    }
    Ok(if checks.have_failed() { GREW } else { 0 })
}
