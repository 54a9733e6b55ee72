//! Finding profiles in folders.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::{DirEntry, WalkDir};

use super::interval::{Start, unix_ns};
use super::native;
use crate::profile::Profile;

/// The daemon names the files of two builds in one interval some microseconds apart.
const SAME_INTERVAL_NS: u64 = 1_000_000;
/// How coarse a file system's times can be.
const COARSEST_NS: u64 = 2_000_000_000;

/// A folder that was to be read has no profile.
#[derive(Debug)]
pub struct NoProfile(String);

impl std::fmt::Display for NoProfile {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NoProfile {}

/// The device and the inode, which all paths to one file share.
pub fn file_id(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn has_our_ending(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "arcprof")
}

fn is_profile(path: &Path) -> bool {
    has_our_ending(path) && path.is_file()
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// The profile in the current folder that was written last.
pub fn newest_profile() -> Result<PathBuf> {
    let entries = std::fs::read_dir(".").context("cannot list this folder")?.flatten();
    let names = entries.map(|entry| PathBuf::from(entry.file_name()));
    let profiles = names.filter(|path| is_profile(path));
    profiles
        .max_by_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok())
        .ok_or_else(|| {
            let remedy = "Name a profile, or make one: arcprof record -- ./program";
            NoProfile(format!("this folder has no .arcprof file\n  {remedy}")).into()
        })
}

/// In order. Hidden files and folders are left out, and links to folders are not followed.
fn profiles_below(top: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let walk = WalkDir::new(top).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
        match entry {
            // The folder tells which are plain files, so only links need a closer look.
            Ok(entry) if entry.file_type().is_file() && has_our_ending(entry.path()) => {
                found.push(entry.into_path())
            }
            Ok(entry) if entry.path_is_symlink() && is_profile(entry.path()) => {
                found.push(entry.into_path())
            }
            Ok(_) => {}
            // The daemon deletes its oldest folders as it goes.
            Err(error)
                if error.io_error().is_some_and(|cause| cause.kind() == ErrorKind::NotFound) => {}
            Err(error) => {
                let context = format!("cannot list {}", error.path().unwrap_or(top).display());
                // walkdir's own message would repeat the path.
                let cause = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                return Err(cause).context(context);
            }
        }
    }
    if found.is_empty() {
        return Err(NoProfile(format!("the folder {} has no .arcprof file", top.display())).into());
    }
    Ok(found)
}

pub struct Found {
    pub path: PathBuf,
    /// The number of the named folder that it is below, or `None` if it was named itself.
    pub folder: Option<usize>,
    /// If it is in a folder, and has a name of the daemon's.
    start: Option<Start>,
}

impl Found {
    fn lifetime(&self) -> Option<Range<u64>> {
        let file = std::fs::File::open(&self.path).ok()?;
        native::decode(file).ok().as_ref().map(Profile::lifetime)
    }

    fn was_written_before(&self, time: u64) -> bool {
        let written = self.path.metadata().and_then(|file| file.modified());
        written.is_ok_and(|written| unix_ns(written).saturating_add(COARSEST_NS) < time)
    }
}

/// Which of one folder's files may have some of these times, in the order of their names.
///
/// Of the daemon's files that begin earlier, only the last can reach that far, unless somebody has put two
/// machines' files together. So the search goes back only until it finds one that does not.
fn mark_needed(files: &[Found], times: &Range<u64>, needed: &mut Vec<bool>) {
    let (first, mut last_before, mut is_past) = (needed.len(), None, false);
    for file in files.iter().rev() {
        needed.push(match file.start.map(Start::unix_ns) {
            None => true,
            Some(start) if start >= times.start => {
                start.saturating_sub(SAME_INTERVAL_NS) < times.end
            }
            Some(_) if is_past => false,
            Some(start) if start + SAME_INTERVAL_NS > *last_before.get_or_insert(start) => {
                !file.was_written_before(times.start)
            }
            Some(_) => {
                is_past = file.was_written_before(times.start)
                    || file.lifetime().is_none_or(|lifetime| lifetime.end <= times.start);
                !is_past
            }
        });
    }
    needed[first..].reverse();
}

/// The files that some paths stand for. A folder stands for the profiles below it.
pub struct Listing(Vec<Found>);

impl Listing {
    pub fn of(paths: &[PathBuf]) -> Result<Listing> {
        let mut all = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            if !path.is_dir() {
                all.push(Found { path: path.clone(), folder: None, start: None });
                continue;
            }
            for path in profiles_below(path)? {
                all.push(Found { start: Start::of_profile(&path), path, folder: Some(number) });
            }
        }
        Ok(Listing(all))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first and the last start that the daemon's names give.
    pub fn starts(&self) -> Option<Range<u64>> {
        let starts = || self.0.iter().filter_map(|file| file.start).map(Start::unix_ns);
        Some(starts().min()?..starts().max()?)
    }

    /// From the start of the earliest run to the end of the last, if all the files are the daemon's.
    pub fn lifetime(&self) -> Option<Range<u64>> {
        let first =
            self.0.iter().min_by_key(|file| file.start).filter(|file| file.start.is_some())?;
        let (last, starts) = (self.0.iter().max_by_key(|file| file.start)?, self.starts()?);
        let start = first.lifetime().map_or(starts.start, |times| times.start);
        Some(start..last.lifetime().map_or(starts.end, |times| times.end))
    }

    /// Takes out, and returns, those of the daemon's files that have none of these times.
    pub fn narrow(&mut self, times: &Range<u64>) -> Listing {
        let mut needed = Vec::with_capacity(self.0.len());
        let is_beside = |one: &Found, other: &Found| {
            one.folder == other.folder && one.path.parent() == other.path.parent()
        };
        for files in self.0.chunk_by(is_beside) {
            mark_needed(files, times, &mut needed);
        }
        let mut needed = needed.into_iter();
        Listing(self.0.extract_if(.., |_| needed.next() == Some(false)).collect())
    }

    /// A file below a folder comes once, however many links it has there.
    pub fn into_files(self) -> impl Iterator<Item = Found> {
        let mut seen = HashSet::new();
        self.0.into_iter().filter(move |file| {
            file.folder.is_none()
                || file_id(&file.path).is_some_and(|id| seen.insert((file.folder, id)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::generate::run_of_one_process;

    const SECOND_NS: u64 = 1_000_000_000;

    #[test]
    fn a_window_keeps_the_files_that_reach_into_it_even_if_they_overlap() {
        let folder = tempfile::tempdir().unwrap();
        for (start, length) in
            [(10, 10), (20, 10), (30, 10), (35, 10), (40, 10), (50, 10), (60, 10)]
        {
            let mut profile = run_of_one_process(start * SECOND_NS, 5, &[7]);
            profile.runs[0].wall_ns = length * SECOND_NS;
            let path = folder.path().join(Start(start * 1_000_000).profile_name());
            std::fs::write(path, native::encode(&profile).unwrap()).unwrap();
        }
        let mut listing = Listing::of(&[folder.path().into()]).unwrap();
        assert_eq!(listing.lifetime(), Some(10 * SECOND_NS..70 * SECOND_NS));
        listing.narrow(&(42 * SECOND_NS..55 * SECOND_NS));
        let starts = listing.into_files().map(|file| file.start.unwrap().unix_ns() / SECOND_NS);
        assert_eq!(Vec::from_iter(starts), [35, 40, 50]);
    }
}
