//! Reading the profiles that a command is given.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::format::native;
use crate::profile::{Merger, Profile};

/// The options that say how files are read.
#[derive(clap::Args)]
pub struct Reader {}

fn newest_profile() -> Result<PathBuf> {
    let entries = std::fs::read_dir(".").context("cannot list this folder")?.flatten();
    let names = entries.map(|entry| PathBuf::from(entry.file_name()));
    let profiles =
        names.filter(|path| path.extension().is_some_and(|it| it == "arcprof") && path.is_file());
    profiles.max_by_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok()).context(
        "this folder has no .arcprof file\n  Name a profile, or make one: arcprof record -- ./program",
    )
}

impl Reader {
    fn read(&self, path: &Path) -> Result<Profile> {
        let decode = || native::decode(File::open(path)?);
        decode().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The sum of the files, or else the newest profile in this folder.
    pub fn sum(&self, files: &[PathBuf]) -> Result<Profile> {
        match files {
            [] => self.read(&newest_profile()?),
            [file] => self.read(file),
            _ => {
                let mut sum = Merger::default();
                files
                    .iter()
                    .try_for_each(|file| self.read(file).map(|profile| sum.add(profile)))?;
                sum.finish().context("cannot add up the profiles")
            }
        }
    }
}
