//! The output folder: what waits to be written, the files, and their retention.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use tracing::{debug, warn};

use super::config::Retention;
use crate::format::gmon::{self, Gmon, Numbering};
use crate::format::native;
use crate::profile::{Merger, Profile};
use crate::sys::{draft, path_of};

/// `2026-01-31T235959.123456Z`.
const STAMP_LENGTH: usize = 25;

pub struct Store {
    path: PathBuf,
    /// All goes through this, so that nobody can put another folder in its place.
    folder: File,
    pub retention: Retention,
    /// By the program's path and build-id.
    pending: BTreeMap<(String, Vec<u8>), Profile>,
}

/// A program's or a library's name, made safe for a file's.
fn tame(path: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "._+-".contains(letter);
    let name = path.rsplit('/').next().unwrap_or_default().trim_start_matches(['.', '-']);
    name.chars().take(64).map(|letter| if is_safe(letter) { letter } else { '_' }).collect()
}

/// The stamp in the name of one of our files.
fn stamp_of(name: &str) -> Option<&str> {
    let stamp = name
        .strip_suffix(".arcprof")
        .or_else(|| name.strip_prefix("gmon.")?.get(..STAMP_LENGTH))?;
    let is_stamp =
        stamp.len() == STAMP_LENGTH && stamp.bytes().all(|it| b"0123456789-T.Z".contains(&it));
    is_stamp.then_some(stamp)
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = draft(path, 0o600)?;
    file.write_all(bytes)?;
    file.commit()
}

fn open(path: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = File::open(path)?;
    let metadata = folder.metadata()?;
    ensure!(
        metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
        "other users can write to it, and so could redirect the profiles\n  Name a new folder, or \
         run: chown root DIR && chmod go-w DIR"
    );
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => {
            bail!("another arcprof daemon writes there\n  Stop it, or name another folder.")
        }
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock it"),
    }
}

/// Logs why an old file or folder could not be deleted. The next interval tries again.
fn log_deletion(path: &Path, result: io::Result<()>) {
    match result {
        Ok(()) => debug!(?path, "deleted"),
        // Somebody else has deleted it, or it is a folder that has newer files.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {}
        Err(error) => warn!(?path, %error, "cannot delete"),
    }
}

impl Store {
    pub fn open(path: &Path, retention: Retention) -> Result<Store> {
        let folder = open(path).with_context(|| format!("cannot use {}", path.display()))?;
        let store = Store { path: path.into(), folder, retention, pending: BTreeMap::new() };
        store.prune();
        Ok(store)
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn add(&mut self, path: String, profile: Profile) -> Result<()> {
        let key =
            (path, profile.program().map(|id| profile[id].build_id.clone()).unwrap_or_default());
        let sum = match self.pending.get(&key) {
            None => profile,
            Some(earlier) => {
                let mut sum = Merger::default();
                [earlier.clone(), profile].into_iter().for_each(|part| sum.add(part));
                sum.finish()?
            }
        };
        self.pending.insert(key, sum);
        Ok(())
    }

    /// Writes what is pending. Returns the new profiles, and the first failure, after which the
    /// profile is kept for the next time.
    pub fn flush(&mut self) -> (Vec<PathBuf>, Option<anyhow::Error>) {
        if self.folder.metadata().is_ok_and(|it| it.nlink() == 0) {
            match open(&self.path) {
                Ok(folder) => self.folder = folder,
                Err(error) => {
                    let error = format!("{error:#}");
                    warn!(path = ?self.path, ?error, "cannot replace the deleted output folder");
                }
            }
        }
        let (mut written, mut failure) = (Vec::new(), None);
        for (key, profile) in std::mem::take(&mut self.pending) {
            match self.save(&key.0, &profile) {
                Ok(path) => written.push(self.path.join(path)),
                Err(error) => {
                    // Only the first failure is returned.
                    debug!(program = ?key.0, error = ?format!("{error:#}"), "cannot write a profile");
                    let cause = error.root_cause().to_string();
                    failure.get_or_insert(anyhow::anyhow!(
                        "cannot write to {}: {cause}",
                        self.path.display()
                    ));
                    self.pending.insert(key, profile);
                }
            }
        }
        self.prune();
        (written, failure)
    }

    fn save(&self, program: &str, profile: &Profile) -> Result<PathBuf> {
        let name = format!("{}-{:08x}", tame(program), crc32fast::hash(program.as_bytes()));
        let folder = path_of(&self.folder).join(&name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let began = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.runs[0].started_unix_ns);
        let stamp = |later| {
            humantime::format_rfc3339_micros(began + Duration::from_micros(later))
                .to_string()
                .replace(':', "")
        };
        // Two builds of the program may have run in one interval.
        let is_free = |stamp: &String| !folder.join(format!("{stamp}.arcprof")).exists();
        let stamp = (0..).map(stamp).find(is_free).unwrap_or_default();

        let main = profile.program().filter(|&id| profile[id].instrumented);
        let gmon = folder.join(format!("gmon.{stamp}.out"));
        let mut profile = Cow::Borrowed(profile);
        for (id, path) in
            gmon::file_names(&profile, main, &gmon, |it| tame(&it.path), Numbering::ByModule)
        {
            // The counts are the target's word, and gmon needs a record for each 2^32 of them.
            match Gmon::of(&profile, id).bytes_within_limit() {
                Ok(bytes) => write(&path, &bytes)?,
                Err(error) => {
                    let module = &profile[id];
                    warn!(?program, module = ?module.path, %error, "cannot write a gmon file");
                    let note = format!("No gmon file was written for {}: {error}.", module.name());
                    profile.to_mut().add_notes(&[note]);
                }
            }
        }
        // Last, so that an interval is in the folder either whole or not at all.
        write(&folder.join(format!("{stamp}.arcprof")), &native::encode(&profile)?)?;
        Ok(Path::new(&name).join(format!("{stamp}.arcprof")))
    }

    /// Deletes the intervals that are too old or too many, and what a killed daemon left half done.
    fn prune(&self) {
        let mut intervals = BTreeMap::<_, Vec<_>>::new();
        let top = path_of(&self.folder);
        // The log shows a path as the user knows it, and not by our descriptor.
        let shown = |path: &Path| self.path.join(path.strip_prefix(&top).unwrap_or(path));
        let unreadable = |error: &walkdir::Error| {
            let path = shown(error.path().unwrap_or(&top));
            if let Some(error) = error.io_error().filter(|it| it.kind() != ErrorKind::NotFound) {
                warn!(?path, %error, "cannot look for old files");
            }
        };
        let entries = walkdir::WalkDir::new(&top).min_depth(2).max_depth(2).into_iter();
        for entry in entries.filter_map(|entry| entry.inspect_err(unreadable).ok()) {
            let name = entry.file_name().to_string_lossy();
            let drafted = name.strip_prefix('.').and_then(|rest| rest.rsplit_once('.'));
            if drafted.is_some_and(|(name, _)| stamp_of(name).is_some()) {
                log_deletion(&shown(entry.path()), fs::remove_file(entry.path()));
            } else if let Some(stamp) = stamp_of(&name)
                && let Ok(metadata) = entry.metadata().inspect_err(unreadable)
            {
                let key = (stamp.to_owned(), entry.path().parent().map(Path::to_owned));
                intervals.entry(key).or_default().push((entry.path().to_owned(), metadata));
            }
        }
        let (newest, mut size) = (intervals.keys().next_back().map(|(stamp, _)| stamp.clone()), 0);
        for ((stamp, folder), files) in intervals.into_iter().rev() {
            size += files.iter().map(|(_, metadata)| metadata.len()).sum::<u64>();
            let age = files.iter().filter_map(|(_, it)| it.modified().ok()?.elapsed().ok()).min();
            let is_surplus = size > self.retention.max_size && newest.as_ref() != Some(&stamp);
            if is_surplus || age.is_some_and(|age| age > self.retention.max_age) {
                for (path, _) in &files {
                    log_deletion(&shown(path), fs::remove_file(path));
                }
                if let Some(folder) = folder {
                    log_deletion(&shown(&folder), fs::remove_dir(&folder));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::generate::run_of_one_process;

    /// Stores a profile with so many calls. Returns its notes, and how many files there are.
    fn store(calls: u64) -> (Vec<String>, usize) {
        let scratch = tempfile::tempdir().unwrap();
        let retention = Retention { max_age: Duration::MAX, max_size: u64::MAX };
        let mut store = Store::open(&scratch.path().join("out"), retention).unwrap();
        let mut profile = run_of_one_process(10, 5, &[7]);
        profile.arcs[0].count = calls;
        store.add("/bin/program".into(), profile).unwrap();
        let (written, failure) = store.flush();
        assert!(failure.is_none(), "{failure:?}");
        let mut read = native::decode(File::open(&written[0]).unwrap()).unwrap();
        assert_eq!(read.arcs[0].count, calls);
        (read.runs.remove(0).notes, fs::read_dir(written[0].parent().unwrap()).unwrap().count())
    }

    #[test]
    fn a_gmon_file_that_would_be_too_large_is_left_out_with_a_note() {
        assert_eq!(store(10), (Vec::new(), 2));
        // These need 2^28 records of 21 bytes.
        let (notes, files) = store(1 << 60);
        assert_eq!((notes.len(), files), (1, 1));
        assert!(notes[0].contains("for program: the counts are too large"), "{notes:?}");
    }
}
