//! The commands that read profiles.

mod annotate;
mod destination;
mod diff;
mod filters;
mod merge;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use filters::Filters;

use crate::analysis::{Metric, Selection};
use crate::cli::input::{Reader, Reading};
use crate::profile::Profile;
use crate::report::source::Sources;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the time went, and who called what
    Report(report::Arguments),
    /// Show a function's source, with the time and the calls of each line
    Annotate(annotate::Arguments),
    /// Compare two profiles, and check that no function is called more often
    Diff(diff::Arguments),
    /// Add up profiles into one file, without loss
    Merge(merge::Arguments),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Report(arguments) => report::run(arguments),
        Command::Annotate(arguments) => annotate::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Merge(arguments) => merge::run(arguments),
    }
}

/// The profiles that a view adds up, and the part of them that it shows.
#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub reader: Reader,
    /// The profiles to add up, or folders of them [default: the newest in this folder]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

impl Input {
    /// The profile, and the part of it that passes all the filters but `--top`.
    pub fn read(&self, inlines: bool, metric: Metric) -> Result<(Profile, Selection)> {
        self.select(self.reader.sum(&self.files)?, inlines, metric)
    }

    fn select(
        &self,
        reading: Reading,
        inlines: bool,
        metric: Metric,
    ) -> Result<(Profile, Selection)> {
        let Reading { profile, window } = reading;
        let selection = Selection { window, ..self.filters.filter.select(&profile, inlines)? };
        let selection = selection.with_metric(&profile, metric)?;
        Ok((profile, selection))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TextOrJson {
    Text,
    Json,
}

impl TextOrJson {
    /// How many rows it has if `--top` does not say.
    fn rows(self, of_text: usize) -> usize {
        match self {
            TextOrJson::Text => of_text,
            TextOrJson::Json => usize::MAX,
        }
    }
}

#[derive(clap::Args)]
struct SourceFolders {
    /// Look here for source files that have moved; may be repeated
    #[arg(short = 'I', long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

impl SourceFolders {
    fn of<'a>(&'a self, profile: &'a Profile) -> Result<Sources<'a>> {
        for folder in &self.source_dir {
            ensure!(
                folder.is_dir(),
                "cannot look for source in {}: it is no folder",
                folder.display()
            );
        }
        Ok(Sources::new(profile, &self.source_dir))
    }
}
