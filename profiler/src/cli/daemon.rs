//! `arcprof daemon` and `arcprof ctl`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::level_filters::LevelFilter;

use super::output::print;
use super::width_of;
use crate::daemon::control::{self, Answer, Command};
use crate::daemon::{self, DEFAULT_SOCKET, Settings, Status};
use crate::profile::printable;
use crate::report::overview::write_fact;
use crate::report::words::{grouped, quantity};

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file with any of the other options as keys
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Log each file that is written, and each step that is tried
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(Arguments { config, settings, verbose }: Arguments) -> Result<u8> {
    super::start_log(if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO });
    daemon::run(settings, config).map(|()| 0)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct CtlArguments {
    command: Command,
    /// The daemon's socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// For people, or for scripts
    #[arg(long, default_value = "text")]
    format: Format,
}

fn describe_skipped(paths: &[String]) -> String {
    const MOST_NAMED: usize = 10;
    let mut names = paths[..paths.len().min(MOST_NAMED)].join(", ");
    if paths.len() > MOST_NAMED {
        names += &format!(" and {} more, which --format json lists", paths.len() - MOST_NAMED);
    }
    format!("for want of -pg code: {names}. To profile any program, set programs = \"all\".")
}

fn write_status(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let time = |seconds| {
        humantime::format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
    };
    writeln!(
        out,
        "arcprof daemon, pid {}, up for {}",
        status.pid,
        time(status.uptime_seconds.floor())
    )?;
    let mut fact = |heading, text: String| write_fact(out, width_of(io::stdout()), heading, &text);
    let processes = quantity(status.processes, "process");
    let inline = grouped(status.inline_processes);
    fact(
        "Sampling",
        format!(
            "{} at {} Hz (--programs {})",
            quantity(status.profiled_processes, "process"),
            status.frequency,
            status.programs
        ),
    )?;
    if !status.skipped_programs.is_empty() {
        fact("Skipped", describe_skipped(&status.skipped_programs))?;
    }
    fact(
        "Counting",
        format!("{processes}, {inline} by the inline engine (--engine {})", status.engine),
    )?;
    fact(
        "Recorded",
        format!(
            "{} and {}, up to the last interval",
            quantity(status.calls, "call"),
            quantity(status.samples, "sample")
        ),
    )?;
    let written = quantity(status.written_profiles, "profile");
    fact(
        "Written",
        format!("{written} under {}, every {}", status.output_dir, time(status.interval_seconds)),
    )?;
    let losses = [
        (status.lost_calls, "call"),
        (status.lost_samples, "sample"),
        (status.incomplete_profiles, "incomplete profile"),
    ];
    let losses: Vec<_> = losses
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|&(number, noun)| quantity(number, noun))
        .collect();
    fact("Lost", if losses.is_empty() { "nothing".into() } else { losses.join(", ") })?;
    let waiting = quantity(status.pending_profiles, "profile");
    status
        .write_error
        .iter()
        .try_for_each(|error| fact("FAILING", format!("{error}; {waiting} kept in memory")))
}

pub fn ctl(arguments: CtlArguments) -> Result<u8> {
    let mut text = Vec::new();
    match (control::ask(&arguments.socket, arguments.command)?, arguments.format) {
        (Answer::Error(message), _) => bail!("{message}"),
        (Answer::Status(status), Format::Json) => {
            writeln!(text, "{}", serde_json::to_string_pretty(&status)?)?
        }
        (answer, Format::Json) => writeln!(text, "{}", serde_json::to_string_pretty(&answer)?)?,
        (Answer::Status(status), _) => write_status(&mut text, &status)?,
        (Answer::Written(paths), _) => {
            paths.iter().try_for_each(|path| writeln!(text, "{}", printable(path)))?
        }
        (Answer::Reloaded(_), _) => writeln!(text, "reloaded")?,
    }
    print(|out| out.write_all(&text)).map(|()| 0)
}
