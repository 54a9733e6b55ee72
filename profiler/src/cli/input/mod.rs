//! Reading the profiles that a command is given.

mod contents;
mod period;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use contents::{Contents, warn_of_doubts};
use period::Period;

use crate::format::find::{file_id, newest_profile, profiles_below};
use crate::gprof::Program;
use crate::profile::{Merger, Profile};

pub const USUAL_GMON: &str = "gmon.out";

/// The options that say how files are read.
#[derive(clap::Args)]
pub struct Reader {
    #[command(flatten)]
    period: Period,
    /// The program that a gmon.out among the files came from; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    exe: Vec<PathBuf>,
    #[arg(skip)]
    programs: OnceCell<Vec<Program>>,
}

impl Reader {
    fn read(&self, path: &Path) -> Result<Profile> {
        match Contents::read(path, !self.exe.is_empty())? {
            Contents::Profile(profile) => Ok(profile),
            Contents::Gmon(gmon, records) => {
                contents::convert(path, &gmon, records, self.programs()?)
                    .with_context(|| format!("cannot read {}", path.display()))
            }
        }
    }

    fn programs(&self) -> Result<&[Program]> {
        if let Some(programs) = self.programs.get() {
            return Ok(programs);
        }
        let programs = self.exe.iter().map(|path| Program::open(path)).collect::<Result<_>>()?;
        Ok(self.programs.get_or_init(|| programs))
    }

    /// Whether one of the files that are read goes by this path too.
    pub fn reads(&self, files: &[PathBuf], path: &Path) -> bool {
        let usual = (files.is_empty() && !self.exe.is_empty()).then(|| PathBuf::from(USUAL_GMON));
        let mut read = files.iter().chain(&self.exe).chain(&usual);
        path.is_file() && read.any(|file| file_id(file) == file_id(path))
    }

    /// Visits the chosen runs of each file in turn, and fails if there are none. A folder stands for
    /// the profiles below it. No file stands for the newest here, with a period for this folder,
    /// and with `--exe` for gmon.out.
    pub fn each(
        &self,
        files: &[PathBuf],
        mut visit: impl FnMut(Profile) -> Result<()>,
    ) -> Result<()> {
        let files = match files {
            [] if !self.exe.is_empty() => &[PathBuf::from(USUAL_GMON)],
            [] if self.period.is_open() => &[newest_profile()?],
            [] => &[PathBuf::from(".")],
            named => named,
        };
        let mut period = self.period.filter()?;
        for file in files {
            let is_folder = file.is_dir();
            for path in if is_folder { profiles_below(file)? } else { vec![file.clone()] } {
                match self.read(&path) {
                    // The daemon deletes its oldest files as it goes.
                    Err(_) if is_folder && !path.exists() => {}
                    profile => period.pass(profile?).map_or(Ok(()), &mut visit)?,
                }
            }
        }
        period.finish()
    }

    /// The sum of what [`Reader::each`] visits.
    pub fn sum(&self, files: &[PathBuf]) -> Result<Profile> {
        // One profile alone needs no merging.
        let (mut first, mut sum) = (None, None::<Merger>);
        self.each(files, |profile| {
            if first.is_none() && sum.is_none() {
                first = Some(profile);
            } else {
                let sum = sum.get_or_insert_default();
                first.take().into_iter().chain([profile]).for_each(|it| sum.add(it));
            }
            Ok(())
        })?;
        let merged = || sum.unwrap_or_default().finish().context("cannot add up the profiles");
        first.map_or_else(merged, Ok)
    }
}
