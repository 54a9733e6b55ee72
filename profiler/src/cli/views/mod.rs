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
use crate::cli::input::{ProfileSum, Reader};
use crate::cli::typed;
use crate::profile::Profile;
use crate::report::source::Sources;
use crate::report::when::Rerun;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the time went, and who called what
    Report(report::Arguments),
    /// Show a function's source or its instructions, with the cost and the calls of each line
    Annotate(annotate::Arguments),
    /// Compare two profiles, and check that instructions or calls have not grown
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
    pub fn read(&self, inlines: bool, metric: &str) -> Result<(Profile, Selection)> {
        self.select(self.reader.sum(&self.files)?, inlines, metric)
    }

    fn select(
        &self,
        reading: ProfileSum,
        inlines: bool,
        metric: &str,
    ) -> Result<(Profile, Selection)> {
        let Filters { filter, steering, .. } = &self.filters;
        let ProfileSum { mut profile, window } = reading;
        let metric = Metric::named(&profile, metric)?;
        ensure!(
            metric.measure().is_none() || steering.focus.is_empty(),
            "--focus needs stacks, and counts of {} have none\n  Record with --region, and give --region here.",
            metric.noun(&profile)
        );
        let threads = filter.select_threads(&profile)?.with_metric(&profile, metric)?;
        let chosen = Selection { window: window.clone(), ..threads };
        steering.check(&[&profile])?;
        filter.note_idle_values(&mut profile, inlines);
        let focus = steering.apply(&mut profile, &chosen, inlines);
        let selection = Selection { window, focus, metric, ..filter.select(&profile, inlines)? };
        Ok((profile, selection))
    }

    /// How a command that the report suggests names the same input.
    fn rerun(&self, profile: &Profile) -> Rerun {
        let Filters { filter, steering, .. } = &self.filters;
        let options = [
            ("--process", &filter.processes),
            ("--thread", &filter.threads),
            ("--unit", &filter.units),
            ("--container", &filter.containers),
            ("--cgroup", &filter.cgroups),
            ("--region", &self.reader.regions),
            ("--focus", &steering.focus),
            ("--hide", &steering.hide),
        ];
        let options = options.into_iter().flat_map(|(option, values)| {
            values.iter().map(move |value| format!("{option} {}", typed(value.as_ref())))
        });
        let files = self.reader.files(&self.files).unwrap_or_default();
        let is_one_run = profile.runs.len() == 1 && self.reader.takes_every_run();
        Rerun {
            arguments: options.chain(files.iter().map(|file| typed(file))).collect(),
            needs_time_of_day: !(is_one_run && matches!(&files[..], [file] if !file.is_dir())),
        }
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
