//! The output folder: what waits to be written, the files, and their retention.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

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

fn write(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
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
    ensure!(
        folder.try_lock().is_ok(),
        "another arcprof daemon writes there\n  Stop it, or name another folder."
    );
    Ok(folder)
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
        if self.folder.metadata().is_ok_and(|it| it.nlink() == 0)
            && let Ok(folder) = open(&self.path)
        {
            self.folder = folder;
        }
        let (mut written, mut failure) = (Vec::new(), None);
        for (key, profile) in std::mem::take(&mut self.pending) {
            match self.save(&key.0, &profile) {
                Ok(path) => written.push(self.path.join(path)),
                Err(error) => {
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
        for (id, path) in
            gmon::file_names(profile, main, &gmon, |it| tame(&it.path), Numbering::ByModule)
        {
            // The counts are the target's word, and gmon needs a record for each 2^32 of them.
            if let Ok(bytes) = Gmon::of(profile, id).bytes_within_limit() {
                write(&path, &bytes)?;
            }
        }
        // Last, so that an interval is in the folder either whole or not at all.
        write(&folder.join(format!("{stamp}.arcprof")), &native::encode(profile)?)?;
        Ok(Path::new(&name).join(format!("{stamp}.arcprof")))
    }

    /// Deletes the intervals that are too old or too many, and what a killed daemon left half done.
    fn prune(&self) {
        let mut intervals = BTreeMap::<_, Vec<_>>::new();
        for entry in walkdir::WalkDir::new(path_of(&self.folder))
            .min_depth(2)
            .max_depth(2)
            .into_iter()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy();
            let drafted = name.strip_prefix('.').and_then(|rest| rest.rsplit_once('.'));
            if drafted.is_some_and(|(name, _)| stamp_of(name).is_some()) {
                let _ = fs::remove_file(entry.path());
            } else if let (Some(stamp), Ok(metadata)) = (stamp_of(&name), entry.metadata()) {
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
                files.iter().for_each(|(path, _)| drop(fs::remove_file(path)));
                folder.into_iter().for_each(|folder| drop(fs::remove_dir(folder)));
            }
        }
    }
}
