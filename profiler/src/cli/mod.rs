//! Arguments, messages and exit status.

mod daemon;
mod doctor;
mod export;
mod gmon;
mod gprof;
mod input;
mod manual;
mod output;
mod record;
mod symbolize;
mod top;
mod views;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::count::timer_guard;
use crate::daemon::trial;
use crate::profile::printable;
use crate::target::command::CannotRun;

/// `record`'s own failure, as `env` and `timeout` have it.
const RECORD_FAILED: u8 = 125;

/// Exact call counts and CPU time for unmodified programs, with or without `gcc -pg`
#[derive(Parser)]
#[command(
    name = "arcprof",
    version,
    after_help = "Start with: arcprof record -- ./program && arcprof report"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a command or a running process, with all its threads and descendants
    Record(record::Arguments),
    /// Watch the calls and CPU time of a running process, live
    Top(top::Arguments),
    /// Profile every -pg process on the machine, or those that match
    Daemon(daemon::Arguments),
    /// Talk to the daemon
    Ctl(daemon::CtlArguments),
    #[command(flatten)]
    View(views::Command),
    /// Convert profiles for other tools
    Export(export::Arguments),
    /// Add the names and lines that profiles lack, from debug files and debuginfod servers
    Symbolize(symbolize::Arguments),
    /// Take GNU gprof's options, and print its text
    Gprof,
    /// Say what works on this machine, for this user and this binary
    Doctor(doctor::Arguments),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Write the man pages into a folder
    Manual(manual::Manual),
}

/// Runs arcprof with this process's arguments.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == timer_guard::COMMAND) {
        return timer_guard::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == trial::COMMAND) {
        return trial::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let parsed = match gprof::arguments() {
        Some(_) => Ok(Arguments { command: Command::Gprof }),
        None => Arguments::try_parse(),
    };
    let command = match parsed {
        Ok(arguments) => arguments.command,
        Err(usage) => {
            let _ = usage.print();
            // Any other status of `record` could be the program's.
            let is_record = usage.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|word| word == "record");
            return ExitCode::from(if is_record { RECORD_FAILED } else { usage.exit_code() as u8 });
        }
    };
    if !matches!(command, Command::Daemon(_)) {
        start_log(LevelFilter::OFF);
    }
    let (result, failure) = match command {
        Command::Record(arguments) => (record::run(arguments), RECORD_FAILED),
        Command::Top(arguments) => (top::run(arguments), 1),
        Command::Daemon(arguments) => (daemon::run(arguments), 1),
        Command::Ctl(arguments) => (daemon::ctl(arguments), 1),
        Command::View(command) => (views::run(command), 1),
        Command::Export(arguments) => (export::run(arguments), 1),
        Command::Symbolize(arguments) => (symbolize::run(arguments), 1),
        Command::Gprof => (gprof::run(gprof::arguments().unwrap_or_default()), 1),
        Command::Doctor(arguments) => (doctor::run(arguments), 1),
        Command::Completions(arguments) => (manual::completions(arguments), 1),
        Command::Manual(arguments) => (manual::pages(arguments), 1),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        complain("error", &error);
        error
            .downcast_ref::<CannotRun>()
            .map_or(failure, |cannot| if cannot.found { 126 } else { 127 })
    }))
}

/// Logs to standard error, at the level in `ARCPROF_LOG` or else at the usual one.
fn start_log(usual: LevelFilter) {
    let chosen = std::env::var("ARCPROF_LOG").ok().filter(|word| !word.is_empty());
    let level = chosen.map_or(Ok(usual), |word| word.parse()).unwrap_or_else(|_| {
        output::remark(
            "warning",
            "ARCPROF_LOG is ignored: it must be off, error, warn, info or debug.",
        );
        usual
    });
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    logger.with_target(false).log_internal_errors(false).init();
}

fn complain(severity: &str, error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").split("\n  ").map(printable).collect();
    let _ = writeln!(io::stderr(), "{severity}: {}", lines.join("\n  "));
}

/// How many columns text for this stream may take.
fn width_of(stream: impl AsFd) -> usize {
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let terminal = || terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into());
    chosen.or_else(terminal).unwrap_or(80).max(40)
}

/// A path as it would be typed to a shell.
fn typed(path: &std::path::Path) -> String {
    let path = path.to_string_lossy();
    printable(&shlex::try_quote(&path).unwrap_or_default())
}
