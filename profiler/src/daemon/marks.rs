//! Where the kernel asks us before it executes a file.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{Fanotify, MarkFlags, MaskFlags};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use procfs::process::Process;
use tracing::warn;

use super::filter::Pattern;
use crate::sys::OrLog;

/// Where we could not open a file that another user can, the kernel would refuse that user's exec.
const LOCAL: [&str; 13] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "zfs", "tmpfs", "rootfs",
    "overlay", "squashfs", "erofs",
];
const IN_FOLDER: MaskFlags = MaskFlags::FAN_OPEN_EXEC_PERM.union(MaskFlags::FAN_EVENT_ON_CHILD);
const MOST_FOLDERS: usize = 8192;
/// Programs wait while a new folder is walked.
const MOST_ENTRIES: usize = 200_000;

pub struct Marks {
    patterns: Vec<Pattern>,
    /// Each mount point, and whether it is local.
    mounts: Vec<(PathBuf, bool)>,
    mount_table: File,
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, PathBuf>,
}

impl Marks {
    /// Marks the folders of the patterns. Without any, or for one in the root, whole filesystems.
    pub fn new(fanotify: &Fanotify, patterns: &[Pattern]) -> io::Result<Marks> {
        let mut marks = Marks {
            patterns: patterns.to_vec(),
            mounts: Vec::new(),
            mount_table: File::open("/proc/self/mountinfo")?,
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?,
            folders: HashMap::new(),
        };
        marks.mark_all(fanotify);
        Ok(marks)
    }

    /// The first can be read, and the second has urgent data, when there is more to mark.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.inotify.as_fd(), self.mount_table.as_fd()]
    }

    pub fn mark_all(&mut self, fanotify: &Fanotify) {
        let mounts = Process::myself().and_then(|us| us.mountinfo()).into_iter().flatten();
        self.mounts =
            mounts.map(|mount| (mount.mount_point, LOCAL.contains(&&*mount.fs_type))).collect();
        if self.are_everywhere() {
            let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
            for (place, _) in self.mounts.iter().filter(|(place, _)| self.is_local(place)) {
                fanotify
                    .mark(flags, MaskFlags::FAN_OPEN_EXEC_PERM, AT_FDCWD, Some(place))
                    .or_log(format_args!("hold the execs in {place:?}"));
            }
            return;
        }
        for Pattern { folder, .. } in self.patterns.clone() {
            // The folder may be made, or made again, later.
            for above in folder.ancestors().skip(1) {
                self.watch(above);
            }
            self.mark_tree(fanotify, &folder);
        }
    }

    fn are_everywhere(&self) -> bool {
        let is_everywhere =
            |pattern: &Pattern| pattern.is_deep && pattern.folder.parent().is_none();
        self.patterns.is_empty() || self.patterns.iter().any(is_everywhere)
    }

    /// Takes away those of its marks that the next ones do not share.
    pub fn give_way_to(self, next: &Marks, fanotify: &Fanotify) {
        if self.are_everywhere() && !next.are_everywhere() {
            let flags = MarkFlags::FAN_MARK_FLUSH | MarkFlags::FAN_MARK_FILESYSTEM;
            fanotify
                .mark(flags, MaskFlags::empty(), AT_FDCWD, None::<&Path>)
                .or_log("remove marks");
        }
        for folder in self.folders.values().filter(|folder| !next.holds_matches(folder)) {
            // This fails for a folder that was only watched.
            let _ = fanotify.mark(MarkFlags::FAN_MARK_REMOVE, IN_FOLDER, AT_FDCWD, Some(folder));
        }
    }

    fn is_local(&self, path: &Path) -> bool {
        let holders = self.mounts.iter().filter(|(place, _)| path.starts_with(place));
        holders
            .max_by_key(|(place, _)| place.as_os_str().len())
            .is_none_or(|&(_, is_local)| is_local)
    }

    fn holds_matches(&self, folder: &Path) -> bool {
        let holds = |pattern: &Pattern| {
            pattern.folder == folder || pattern.is_deep && folder.starts_with(&pattern.folder)
        };
        self.patterns.iter().any(holds) && self.is_local(folder)
    }

    fn watch(&mut self, folder: &Path) {
        use AddWatchFlags as Flags;
        let flags =
            Flags::IN_CREATE | Flags::IN_MOVED_TO | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        self.folders
            .extend(self.inotify.add_watch(folder, flags).map(|watch| (watch, folder.into())));
    }

    fn mark_tree(&mut self, fanotify: &Fanotify, top: &Path) {
        let (mut folders, mut entries) = (vec![top.to_owned()], 0);
        while let Some(folder) = folders.pop() {
            if !self.holds_matches(&folder) {
                continue;
            }
            if self.folders.len() >= MOST_FOLDERS || entries > MOST_ENTRIES {
                return warn!(
                    ?folder,
                    "too many folders and files: programs here may miss their first calls"
                );
            }
            // Before it is listed, so that no new folder goes unseen.
            self.watch(&folder);
            let flags = MarkFlags::FAN_MARK_ADD
                | MarkFlags::FAN_MARK_ONLYDIR
                | MarkFlags::FAN_MARK_DONT_FOLLOW;
            if fanotify.mark(flags, IN_FOLDER, AT_FDCWD, Some(&folder)).is_ok() {
                let inside = folder.read_dir().into_iter().flatten().flatten();
                let inside = inside.take(MOST_ENTRIES).inspect(|_| entries += 1);
                folders.extend(
                    inside
                        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                        .map(|entry| entry.path()),
                );
            }
        }
    }

    pub fn mark_new_folders(&mut self, fanotify: &Fanotify) {
        for event in self.inotify.read_events().unwrap_or_default() {
            let place =
                self.folders.get(&event.wd).zip(event.name).map(|(folder, name)| folder.join(name));
            match place.filter(|_| event.mask.contains(AddWatchFlags::IN_ISDIR)) {
                Some(new)
                    if self.patterns.iter().any(|pattern| pattern.folder.starts_with(&new)) =>
                {
                    self.mark_all(fanotify)
                }
                Some(new) => self.mark_tree(fanotify, &new),
                None if event.mask.contains(AddWatchFlags::IN_IGNORED) => {
                    drop(self.folders.remove(&event.wd))
                }
                None if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) => {
                    self.mark_all(fanotify)
                }
                None => {}
            }
        }
    }
}
