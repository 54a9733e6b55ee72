//! The output folder: what waits to be written, and its files.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tracing::{debug, warn};

use super::retention::{Inventory, Retention, Top};
use crate::format::gmon::{self, Gmon, Numbering};
use crate::format::interval::Start;
use crate::format::native;
use crate::profile::{Merger, ModuleId, Profile};
use crate::sys::{draft, path_of};

/// What one build of a program has done, and is yet to be written.
struct Pending {
    profile: Profile,
    /// The paths of the files that were built with `-pg`. Only those get gmon files.
    with_pg: BTreeSet<String>,
}

pub struct Store {
    path: PathBuf,
    /// All goes through this, so that nobody can put another folder in its place.
    folder: File,
    pub retention: Retention,
    inventory: Inventory,
    /// By the program's path and build-id.
    pending: BTreeMap<(String, Vec<u8>), Pending>,
}

/// A program's or a library's name, made safe for a file's.
fn tame(path: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "._+-".contains(letter);
    let name = path.rsplit('/').next().unwrap_or_default().trim_start_matches(['.', '-']);
    name.chars().take(64).map(|letter| if is_safe(letter) { letter } else { '_' }).collect()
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

impl Store {
    pub fn open(path: &Path, retention: Retention) -> Result<Store> {
        let folder = open(path).with_context(|| format!("cannot use {}", path.display()))?;
        let (inventory, pending) = Default::default();
        let mut store = Store { path: path.into(), folder, retention, inventory, pending };
        // Nothing is pending, so this only deletes.
        store.flush();
        Ok(store)
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn add(&mut self, path: String, profile: Profile, with_pg: Vec<String>) -> Result<()> {
        let key =
            (path, profile.program().map(|id| profile[id].build_id.clone()).unwrap_or_default());
        let mut sum = Pending { profile, with_pg: with_pg.into_iter().collect() };
        if let Some(earlier) = self.pending.get(&key) {
            let mut merger = Merger::default();
            [earlier.profile.clone(), sum.profile].into_iter().for_each(|part| merger.add(part));
            sum.profile = merger.finish()?;
            sum.with_pg.extend(earlier.with_pg.iter().cloned());
        }
        self.pending.insert(key, sum);
        Ok(())
    }

    /// Writes what is pending. Returns the new profiles, and the first failure, after which the
    /// profile is kept for the next time.
    pub fn flush(&mut self) -> (Vec<PathBuf>, Option<anyhow::Error>) {
        if self.folder.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            match open(&self.path) {
                Ok(folder) => self.folder = folder,
                Err(error) => {
                    let error = format!("{error:#}");
                    warn!(path = ?self.path, ?error, "cannot replace the deleted output folder");
                }
            }
        }
        let (mut written, mut failure) = (Vec::new(), None);
        let top = &Top { path: path_of(&self.folder), shown: self.path.clone() };
        self.inventory.refresh(top);
        // Readers rely on this: the files of one folder overlap in time only if they are named for one start.
        let mut starts = BTreeMap::<String, Start>::new();
        for ((program, _), Pending { profile, .. }) in &self.pending {
            let start = Start(profile.runs[0].started_unix_ns / 1000);
            starts
                .entry(program.clone())
                .and_modify(|first| *first = start.min(*first))
                .or_insert(start);
        }
        for (key, pending) in std::mem::take(&mut self.pending) {
            match self.save(top, &key.0, starts[&key.0], &pending) {
                Ok(path) => written.push(self.path.join(path)),
                Err(error) => {
                    // Only the first failure is returned.
                    debug!(program = ?key.0, error = ?format!("{error:#}"), "cannot write a profile");
                    let cause = error.root_cause().to_string();
                    failure.get_or_insert(anyhow::anyhow!(
                        "cannot write to {}: {cause}",
                        self.path.display()
                    ));
                    self.pending.insert(key, pending);
                }
            }
        }
        self.inventory.prune(top, self.retention);
        (written, failure)
    }

    fn save(
        &mut self,
        top: &Top,
        program: &str,
        first: Start,
        pending: &Pending,
    ) -> Result<PathBuf> {
        let name = format!("{}-{:08x}", tame(program), crc32fast::hash(program.as_bytes()));
        let folder = top.path.join(&name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Two builds of the program may have run in one interval.
        let is_free = |start: &Start| !folder.join(start.profile_name()).exists();
        let start = (first.0..).map(Start).find(is_free).unwrap_or(first);
        let mut keep = |file: &Path, bytes: &[u8]| {
            write(&folder.join(file), bytes)?;
            self.inventory.add(top, name.as_ref(), &file.to_string_lossy());
            io::Result::Ok(())
        };

        let Pending { profile, with_pg } = pending;
        let has_pg = |id: ModuleId| profile[id].instrumented && with_pg.contains(&profile[id].path);
        let (main, gmon) = (profile.program().filter(|&id| has_pg(id)), start.gmon_name());
        let files = gmon::file_names(
            profile,
            main,
            gmon.as_ref(),
            |module| tame(&module.path),
            Numbering::ByModule,
        );
        let mut noted = Cow::Borrowed(profile);
        for (id, file) in files.into_iter().filter(|&(id, _)| has_pg(id)) {
            // The counts are the target's word, and gmon needs a record for each 2^32 of them.
            match Gmon::of(profile, id).bytes_within_limit() {
                Ok(bytes) => keep(&file, &bytes)?,
                Err(error) => {
                    let module = &profile[id];
                    warn!(?program, module = ?module.path, %error, "cannot write a gmon file");
                    let note = format!("No gmon file was written for {}: {error}.", module.name());
                    noted.to_mut().add_notes(&[note]);
                }
            }
        }
        // Last, so that an interval is in the folder either whole or not at all.
        keep(start.profile_name().as_ref(), &native::encode(&noted)?)?;
        Ok(Path::new(&name).join(start.profile_name()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;
    use crate::profile::generate::run_of_one_process;

    /// Stores a profile with so many calls. Returns its notes, and how many files there are.
    fn store(calls: u64) -> (Vec<String>, usize) {
        let scratch = tempfile::tempdir().unwrap();
        let retention = Retention { max_age: Duration::MAX, max_size: u64::MAX };
        let mut store = Store::open(&scratch.path().join("out"), retention).unwrap();
        let mut profile = run_of_one_process(10, 5, &[7]);
        profile.arcs[0].count = calls;
        let with_pg = vec![profile.modules[0].path.clone()];
        store.add("/bin/program".into(), profile, with_pg).unwrap();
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
