//! `arcprof report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::analysis::{Filter, Split};
use crate::cli::input::Reader;
use crate::cli::output::Output;
use crate::cli::width_of;
use crate::report::text::Layout;
use crate::report::{View, json, text};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// For people, or for scripts
    #[arg(long, default_value = "text")]
    format: Format,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Only this process; may be repeated
    #[arg(long, value_name = "PID|NAME")]
    process: Vec<String>,
    /// Only this thread; may be repeated
    #[arg(long, value_name = "TID|NAME")]
    thread: Vec<String>,
    /// One report for each process or thread
    #[arg(long, value_name = "BY")]
    split: Option<Split>,
    /// Show inlined code as functions of its own
    #[arg(long)]
    inlines: bool,
    /// The most rows in each list of the text
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Show every row
    #[arg(long, conflicts_with = "top")]
    all: bool,
    /// Never shorten a name
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    reader: Reader,
    /// The profiles to add up [default: the newest in this folder]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let output = arguments.output.map(|path| Output::check(path, "-o")).transpose()?;
    let profile = &arguments.reader.sum(&arguments.files)?;
    let selection =
        Filter { processes: arguments.process, threads: arguments.thread }.select(profile)?;
    let view = View { profile, selection, split: arguments.split, inlines: arguments.inlines };
    let layout = Layout {
        width: if arguments.wide { usize::MAX } else { width_of(io::stdout()) },
        top: if arguments.all { usize::MAX } else { arguments.top as usize },
    };
    let write = |out: &mut dyn Write| {
        match arguments.format {
            Format::Text => text::write(out, &view, layout)?,
            Format::Json => json::write(out, &view)?,
        }
        out.flush()
    };
    if let Some(output) = output {
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        output.write(&bytes)?;
        return Ok(0);
    }
    match write(&mut BufWriter::new(io::stdout().lock())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(0),
    }
}
