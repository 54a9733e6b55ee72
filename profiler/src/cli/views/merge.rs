//! `arcprof merge`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::analysis::Repeats;
use crate::cli::input::Reader;
use crate::cli::output::{Output, remark};
use crate::format::native::Encoder;
use crate::profile::Merger;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sum. It is replaced if it exists, and may be one of the files
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    reader: Reader,
    /// The profiles to add up, or folders of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(Arguments { output, reader, mut files }: Arguments) -> Result<u8> {
    let output = Output::check(output, "-o")?;
    let failure = || format!("cannot write {}", output.path.display());
    let beside = output.path.parent().filter(|_| !output.is_stream());
    let folder = beside.map_or_else(std::env::temp_dir, |folder| Path::new(".").join(folder));
    let mut encoder = Encoder::new(tempfile::tempfile_in(&folder).with_context(failure)?);

    // So that the same files always give the same bytes.
    files.sort();
    let (mut merger, mut repeats, mut repeated) = (Merger::default(), Repeats::default(), None);
    let window = reader.each(&files, reader.bounds, &mut |profile| {
        if repeats.among(&profile, &profile.processes) {
            repeated.get_or_insert_with(|| profile.runs[0].command.join(" "));
        }
        merger.add(profile);
        encoder.add(merger.drain().context("cannot add up the profiles")?).with_context(failure)
    })?;
    encoder.add(merger.finish()?).with_context(failure)?;
    output.write_with(|out| encoder.finish(out))?;
    if let Some(window) = window {
        remark("note", &window.note());
    }
    if let Some(command) = repeated {
        remark("warning", &format!("a recording of {command} is in the sum more than once"));
    }
    Ok(0)
}
