//! Deleting the intervals that are too old or too many.
//!
//! A week of a whole machine is some hundred thousand files. So a list of them is kept, and a folder is
//! read again only if somebody else has changed it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tracing::{debug, warn};

use crate::format::interval::{Start, unix_ns};

/// Up to this many intervals are quick to list, whatever has changed.
const FEW_INTERVALS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Retention {
    pub max_age: Duration,
    pub max_size: u64,
}

/// One program's files of one interval.
struct Interval {
    start: Start,
    /// On the disk, where the smallest file takes a block.
    bytes: u64,
    written_unix_ns: u64,
    gmon_files: Box<[Box<str>]>,
}

#[derive(Default)]
struct Folder {
    /// When it was last changed, as far as we know.
    changed: Option<SystemTime>,
    /// The oldest is first.
    intervals: VecDeque<Interval>,
}

/// The output folder.
pub struct Top {
    /// By our descriptor.
    pub path: PathBuf,
    /// As the user knows it.
    pub shown: PathBuf,
}

#[derive(Default)]
pub struct Inventory {
    folders: BTreeMap<OsString, Folder>,
}

impl Top {
    /// Returns whether the file or the folder is gone.
    fn delete(&self, inside: &Path, remove: fn(PathBuf) -> io::Result<()>) -> bool {
        let path = self.shown.join(inside);
        match remove(self.path.join(inside)) {
            Ok(()) => debug!(?path, "deleted"),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // It has files of somebody else's.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => return false,
            Err(error) => {
                warn!(?path, %error, "cannot delete");
                return false;
            }
        }
        true
    }

    fn entries(&self, inside: &OsStr) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let listing = fs::read_dir(self.path.join(inside)).inspect_err(|error| {
            if error.kind() != ErrorKind::NotFound {
                warn!(path = ?self.shown.join(inside), %error, "cannot look for old files");
            }
        });
        listing.into_iter().flatten().flatten()
    }

    fn changed(&self, folder: &OsStr) -> Option<SystemTime> {
        self.path.join(folder).metadata().and_then(|folder| folder.modified()).ok()
    }
}

fn start_of(name: &str) -> Option<Start> {
    Start::of_profile(name.as_ref()).or_else(|| Start::of_gmon(name))
}

impl Folder {
    /// Also deletes what a killed daemon has left half done.
    fn read(top: &Top, folder: &OsStr) -> Folder {
        let mut files = Vec::new();
        for entry in top.entries(folder) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let drafted = name.strip_prefix('.').and_then(|rest| rest.rsplit_once('.'));
            if drafted.is_some_and(|(name, _)| start_of(name).is_some()) {
                top.delete(&Path::new(folder).join(name), fs::remove_file);
            } else if let Some(start) = start_of(&name) {
                files.push((start, name));
            }
        }
        files.sort_unstable();
        let mut found = Folder { changed: top.changed(folder), intervals: VecDeque::new() };
        for (start, name) in files {
            if let Ok(file) = top.path.join(folder).join(&name).symlink_metadata() {
                found.add(start, &name, &file);
            }
        }
        found
    }

    fn add(&mut self, start: Start, name: &str, file: &Metadata) {
        let at = self.intervals.partition_point(|interval| interval.start < start);
        if self.intervals.get(at).is_none_or(|interval| interval.start != start) {
            let gmon_files = Box::default();
            self.intervals.insert(at, Interval { start, bytes: 0, written_unix_ns: 0, gmon_files });
        }
        let interval = &mut self.intervals[at];
        interval.bytes += file.len().max(file.blocks() * 512);
        interval.written_unix_ns = interval.written_unix_ns.max(file.modified().map_or(0, unix_ns));
        if Start::of_gmon(name).is_some() {
            interval.gmon_files = [&interval.gmon_files[..], &[name.into()]].concat().into();
        }
    }

    /// If that fails, the folder is read again, and the next interval has another try.
    fn delete_oldest(&mut self, top: &Top, folder: &OsStr) -> u64 {
        let Some(Interval { start, bytes, gmon_files, .. }) = self.intervals.pop_front() else {
            return 0;
        };
        let mut is_gone = true;
        for name in [start.profile_name().into()].into_iter().chain(gmon_files) {
            is_gone &= top.delete(&Path::new(folder).join(&*name), fs::remove_file);
        }
        self.changed = self.changed.filter(|_| is_gone).and_then(|_| top.changed(folder));
        if self.intervals.is_empty() {
            top.delete(folder.as_ref(), fs::remove_dir);
        }
        bytes
    }
}

impl Inventory {
    /// Learns of whatever others have changed. It must come before our own changes.
    pub fn refresh(&mut self, top: &Top) {
        let mut old = std::mem::take(&mut self.folders);
        if old.values().map(|folder| folder.intervals.len()).sum::<usize>() < FEW_INTERVALS {
            old.clear();
        }
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        for name in top.entries("".as_ref()).filter(is_folder).map(|entry| entry.file_name()) {
            let known = old.remove(&name).filter(|folder| folder.changed == top.changed(&name));
            let folder = known.unwrap_or_else(|| Folder::read(top, &name));
            self.folders.insert(name, folder);
        }
    }

    /// For a file that we have just written.
    pub fn add(&mut self, top: &Top, folder: &OsStr, name: &str) {
        let known = self.folders.entry(folder.into()).or_default();
        if let (Some(start), Ok(file)) =
            (start_of(name), top.path.join(folder).join(name).metadata())
        {
            known.add(start, name, &file);
            known.changed = top.changed(folder);
        }
    }

    pub fn prune(&mut self, top: &Top, Retention { max_age, max_size }: Retention) {
        let too_old = SystemTime::now().checked_sub(max_age).map_or(0, unix_ns);
        for (name, folder) in &mut self.folders {
            while folder.intervals.front().is_some_and(|first| first.written_unix_ns < too_old) {
                folder.delete_oldest(top, name);
            }
        }
        let intervals = || self.folders.values().flat_map(|folder| &folder.intervals);
        let mut size: u64 = intervals().map(|interval| interval.bytes).sum();
        let newest = intervals().map(|interval| interval.start).max();
        let mut folders = Vec::from_iter(&mut self.folders);
        let oldest_of = |index: usize, folder: &Folder| {
            folder.intervals.front().map(|first| Reverse((first.start, index)))
        };
        let firsts = folders.iter().enumerate().filter_map(|(at, one)| oldest_of(at, one.1));
        let mut queue = BinaryHeap::from_iter(firsts);
        // All the programs of an interval go together, so that no report has only some of them.
        let mut last_deleted = None;
        while let Some(Reverse((start, index))) = queue.pop()
            && (size > max_size && Some(start) != newest || last_deleted == Some(start))
        {
            let (name, folder) = &mut folders[index];
            size -= folder.delete_oldest(top, name);
            queue.extend(oldest_of(index, folder));
            last_deleted = Some(start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_intervals_of_all_programs_go_first_and_a_deletion_by_hand_is_noticed() {
        const BYTES: u64 = 64 << 10;
        let scratch = tempfile::tempdir().unwrap();
        let top = &Top { path: scratch.path().into(), shown: "out".into() };
        let path = |folder: &str, start| top.path.join(folder).join(Start(start).profile_name());
        for folder in ["a", "b"] {
            fs::create_dir(top.path.join(folder)).unwrap();
            for start in 0..FEW_INTERVALS as u64 {
                fs::File::create(path(folder, start)).unwrap().set_len(BYTES).unwrap();
            }
        }
        let mut inventory = Inventory::default();
        let mut keep = |files: u64| {
            inventory.refresh(top);
            inventory.prune(top, Retention { max_age: Duration::MAX, max_size: files * BYTES });
            ["a", "b"].map(|folder| (0..).find(|&start| path(folder, start).exists()).unwrap())
        };
        assert_eq!(keep(1981), [10, 10]);
        (900..1000).for_each(|start| fs::remove_file(path("a", start)).unwrap());
        assert_eq!(keep(1880), [10, 10]);
    }
}
