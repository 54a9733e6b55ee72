//! Finding profiles in folders.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

/// The device and the inode, which all paths to one file share.
pub fn file_id(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn is_profile(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "arcprof") && path.is_file()
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// The profile in the current folder that was written last.
pub fn newest_profile() -> Result<PathBuf> {
    let entries = std::fs::read_dir(".").context("cannot list this folder")?.flatten();
    let names = entries.map(|entry| PathBuf::from(entry.file_name()));
    let profiles = names.filter(|path| is_profile(path));
    profiles.max_by_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok()).context(
        "this folder has no .arcprof file\n  Name a profile, or make one: arcprof record -- ./program",
    )
}

/// Every profile below a folder, in order, and once however many links it has. Hidden files and
/// folders are left out, and links to folders are not followed.
pub fn profiles_below(top: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let walk = WalkDir::new(top).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
        match entry.map(DirEntry::into_path) {
            Ok(path) if is_profile(&path) && file_id(&path).is_some_and(|id| seen.insert(id)) => {
                found.push(path)
            }
            Ok(_) => {}
            // The daemon deletes its oldest folders as it goes.
            Err(error) if error.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound) => {}
            Err(error) => {
                let context = format!("cannot list {}", error.path().unwrap_or(top).display());
                // walkdir's own message would repeat the path.
                let cause = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                return Err(cause).context(context);
            }
        }
    }
    ensure!(!found.is_empty(), "the folder {} has no .arcprof file", top.display());
    Ok(found)
}
