//! `arcprof report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Filters;
use crate::analysis::Split;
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
    /// One report for each process or thread
    #[arg(long, value_name = "BY")]
    split: Option<Split>,
    /// Show inlined code as functions of its own
    #[arg(long)]
    inlines: bool,
    /// Never shorten a name
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    reader: Reader,
    /// The profiles to add up [default: the newest in this folder]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let output = arguments.output.map(|path| Output::check(path, "-o")).transpose()?;
    let profile = &arguments.reader.sum(&arguments.files)?;
    let mut selection = arguments.filters.select(profile, arguments.inlines)?;
    if matches!(arguments.format, Format::Json) {
        selection = arguments.filters.cut(selection, profile, arguments.inlines);
    }
    let view = View { profile, selection, split: arguments.split, inlines: arguments.inlines };
    let layout = Layout {
        width: if arguments.wide { usize::MAX } else { width_of(io::stdout()) },
        top: arguments.filters.top_or(20),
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
