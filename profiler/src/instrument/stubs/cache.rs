//! Keeping plans between recordings, in the user's cache folder.
//!
//! A plan is code that goes into a process. So one is used only if this user's own build of arcprof has written
//! it, for this very file, and nobody else could have changed it. Any failure only costs time.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use flate2::CrcWriter;

use super::plan::Plan;
use crate::elf::Image;
use crate::sys::memory::map_for_good;
use crate::sys::{self, open_regular, path_of};

/// The plans that were used longest ago are deleted beyond this.
const MOST_BYTES: u64 = 1 << 30;
/// With less code than this, in a smaller file, a plan is made as quickly as it is read. Data is searched too.
const LEAST_CODE_BYTES: u64 = 32 << 10;
const LEAST_FILE_BYTES: u64 = 1 << 20;
/// A file could be rewritten unseen within one tick of its file system's clock, which is at most this long.
const LONGEST_TICK_NS: u64 = 2_000_000_000;
const CHECKSUM_BYTES: usize = 4;

/// Tells a file from any other, and from what it was before. Nobody can set the time of a change.
type Identity = [u64; 5];

fn identity(file: &Metadata) -> Identity {
    let nanoseconds =
        |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest) as u64;
    let modified = nanoseconds(file.mtime(), file.mtime_nsec());
    let changed = nanoseconds(file.ctime(), file.ctime_nsec());
    [file.dev(), file.ino(), file.len(), modified, changed]
}

fn is_private(file: &Metadata) -> bool {
    file.uid() == nix::unistd::geteuid().as_raw() && file.mode() & 0o022 == 0
}

/// Where one plan is kept, or would be.
pub struct CacheSlot {
    /// Held open, so that no other can take its place.
    folder: File,
    /// All that the plan depends on. Its file begins with this.
    key: Vec<u64>,
}

fn open_folder() -> Result<File> {
    let path = sys::cache_home().join("arcprof/plans");
    // Under sudo, the home may be another user's.
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok());
    let is_own = |folder: Metadata| folder.uid() == nix::unistd::geteuid().as_raw();
    ensure!(
        path.is_absolute() && nearest.is_some_and(is_own),
        "{} is not this user's",
        path.display()
    );
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let folder = File::open(&path)?;
    ensure!(is_private(&folder.metadata()?), "others may write to {}", path.display());
    Ok(folder)
}

impl CacheSlot {
    /// `None` for a file whose plan is not to be kept. `request` is all else that the plan depends on.
    pub fn of(image: &Image, request: &[u64]) -> Result<Option<CacheSlot>> {
        let code_bytes =
            image.main_code().map_or(0, |code| code.addresses.end - code.addresses.start);
        let file = identity(&image.file().context("it has changed")?.metadata()?);
        let [_, _, file_bytes, _, changed] = file;
        if code_bytes < LEAST_CODE_BYTES && file_bytes < LEAST_FILE_BYTES
            || sys::unix_now().saturating_sub(changed) < LONGEST_TICK_NS
        {
            return Ok(None);
        }
        let ours = identity(&std::fs::metadata("/proc/self/exe")?);
        let symbols = image.debug_file().map(|file| file.metadata()).transpose()?;
        let symbols = symbols.as_ref().map(identity).unwrap_or_default();
        // Two builds of a read-only image, such as a squashfs, can give their files the same inodes and whole seconds.
        let has_true_times = changed % 1_000_000_000 != 0;
        let checksum = if has_true_times { Some(0) } else { image.with_bytes(crc32fast::hash) };
        let rest = [checksum.context("it has changed")?.into(), request.len() as u64];
        let key = [&ours[..], &file, &symbols, &rest, request].concat();
        Ok(Some(CacheSlot { folder: open_folder()?, key }))
    }

    fn path(&self) -> PathBuf {
        let key: &[u8] = bytemuck::cast_slice(&self.key);
        path_of(&self.folder).join(format!("{:08x}", crc32fast::hash(key)))
    }

    pub fn read(&self) -> Result<Plan> {
        let file = open_regular(&self.path())?;
        ensure!(is_private(&file.metadata()?), "it is not this user's alone");
        let (contents, checksum) =
            map_for_good(&file)?.split_last_chunk::<CHECKSUM_BYTES>().context("it is empty")?;
        let plan = contents
            .strip_prefix(bytemuck::cast_slice(&self.key))
            .context("it is for another file")?;
        ensure!(crc32fast::hash(contents) == u32::from_le_bytes(*checksum), "it is damaged");
        let _ = file.set_modified(SystemTime::now());
        Plan::restore(plan).context("it is damaged")
    }

    pub fn write(&self, plan: &Plan) -> Result<()> {
        let draft = tempfile::NamedTempFile::new_in(path_of(&self.folder))?;
        let mut out = CrcWriter::new(BufWriter::new(draft.as_file()));
        out.write_all(bytemuck::cast_slice(&self.key))?;
        plan.store(&mut out)?;
        let checksum = out.crc().sum();
        out.write_all(&checksum.to_le_bytes())?;
        out.flush()?;
        drop(out);
        draft.persist(self.path())?;
        Ok(prune(&path_of(&self.folder), MOST_BYTES)?)
    }
}

fn prune(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in folder.read_dir()?.flatten() {
        // Another recording may be pruning too.
        let Ok(file) = entry.metadata() else { continue };
        files.push((file.modified()?, file.len(), entry.path()));
    }
    files.sort();
    let mut kept = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        kept += bytes;
        if kept > most_bytes {
            let _ = std::fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_plans_that_were_used_longest_ago_go_first() {
        let folder = tempfile::tempdir().unwrap();
        for (name, used) in [("old", 1), ("new", 3), ("middle", 2)] {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(used)).unwrap();
        }
        prune(folder.path(), 250).unwrap();
        let is_kept = |name| folder.path().join(name).exists();
        assert_eq!(["old", "middle", "new"].map(is_kept), [false, true, true]);
    }
}
