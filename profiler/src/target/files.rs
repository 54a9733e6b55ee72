//! Every file that a profiled process has run, opened and parsed once.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};

use crate::elf::{Image, Stamp};
use crate::sys::memory::constant_file;
use crate::sys::{OrLog, open_regular};

/// The name of the file in memory that holds a program's stubs.
pub const STUBS_FILE: &str = "arcprof-stubs";

/// An image, with a number of its own that is cheap to compare.
#[derive(Clone)]
pub struct Code {
    pub id: CodeId,
    image: Arc<Image>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeId(u32);

impl Deref for Code {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Code) -> bool {
        self.id == other.id
    }
}

#[derive(Default)]
struct Known {
    all: HashMap<CodeId, Code>,
    made: u32,
    by_stamp: HashMap<Stamp, Code>,
    /// What each name and inode meant last, for files that can no longer be opened.
    by_name: HashMap<(String, u64), Code>,
}

#[derive(Clone, Default)]
pub struct Files(Arc<Mutex<Known>>);

/// The kernel gives every 64-bit process the same vDSO, so ours will do.
fn vdso() -> Result<File> {
    let us = Process::myself()?;
    let map = us.maps()?.into_iter().find(|map| map.pathname == MMapPath::Vdso);
    let (start, end) = map.context("no vDSO")?.address;
    let mut bytes = vec![0; (end - start) as usize];
    us.mem()?.read_exact_at(&mut bytes, start)?;
    Ok(constant_file("vdso", &bytes)?)
}

impl Files {
    fn known(&self) -> std::sync::MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn get(&self, id: CodeId) -> Code {
        self.known().all[&id].clone()
    }

    pub fn open(&self, file: File, path: String) -> Result<Code> {
        let metadata = file.metadata()?;
        let mut known = self.known();
        let code = match known.by_stamp.get(&Stamp::of(&metadata)) {
            Some(code) => code.clone(),
            None => known.add(Image::open(file, path.clone())?),
        };
        known.by_stamp.insert(Stamp::of(&metadata), code.clone());
        known.by_name.insert((path, metadata.ino()), code.clone());
        Ok(code)
    }

    /// Closes the files that no [`Code`] stands for. Their ids must not be used again.
    pub fn forget_unused(&self) {
        let Known { all, by_stamp, by_name, .. } = &mut *self.known();
        let mut own = HashMap::<CodeId, usize>::new();
        for code in all.values().chain(by_stamp.values()).chain(by_name.values()) {
            *own.entry(code.id).or_default() += 1;
        }
        all.retain(|id, code| Arc::strong_count(&code.image) > own[id]);
        by_stamp.retain(|_, code| all.contains_key(&code.id));
        by_name.retain(|_, code| all.contains_key(&code.id));
    }

    /// Says what a mapping of this name and inode holds.
    pub fn alias(&self, name: &str, inode: u64, code: &Code) {
        self.known().by_name.insert((name.into(), inode), code.clone());
    }

    /// Code that has no file, such as `[kernel]`.
    pub fn nameless(&self, name: &str) -> Code {
        self.recall(name, 0, || Image::missing(name.into()))
    }

    /// The code behind a mapping, from the name and inode that the kernel gives it.
    pub fn mapped(&self, pid: u32, addresses: (u64, u64), name: &[u8], inode: u64) -> Code {
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        let path = String::from_utf8_lossy(name).into_owned();
        if path == "[vdso]" {
            let read = || Image::open(vdso()?, path.clone());
            return self.recall(&path, 0, || read().unwrap_or(Image::missing(path.clone())));
        }
        if crate::sys::segment::is_ours(&path) {
            return self.nameless(crate::elf::AGENT);
        }
        if path.strip_prefix("/memfd:") == Some(STUBS_FILE) {
            return self.nameless(crate::elf::STUBS);
        }
        if inode == 0 {
            return self.nameless(if path.starts_with('[') { &path } else { "[anonymous]" });
        }
        let mut inside = PathBuf::from(format!("/proc/{pid}/root")).into_os_string();
        inside.push(OsStr::from_bytes(name));
        let exact = format!("/proc/{pid}/map_files/{:x}-{:x}", addresses.0, addresses.1);
        let program = format!("/proc/{pid}/exe");
        let places: [&OsStr; 4] =
            [exact.as_ref(), &inside, OsStr::from_bytes(name), program.as_ref()];
        // Only the inode is compared: overlayfs and btrfs tell stat of another device.
        let file = (places.into_iter().filter_map(|place| open_regular(place.as_ref()).ok()))
            .find(|file| file.metadata().is_ok_and(|metadata| metadata.ino() == inode));
        let opened =
            file.context("it is gone or out of reach").and_then(|it| self.open(it, path.clone()));
        let opened = opened.or_log(format_args!("read {path:?}"));
        opened.unwrap_or_else(|| self.recall(&path, inode, || Image::missing(path.clone())))
    }

    #[cfg(test)]
    pub fn add(&self, image: Image) -> Code {
        self.known().add(image)
    }

    fn recall(&self, name: &str, inode: u64, make: impl FnOnce() -> Image) -> Code {
        let (mut known, key) = (self.known(), (name.to_owned(), inode));
        known.by_name.get(&key).cloned().unwrap_or_else(|| {
            let code = known.add(make());
            known.by_name.insert(key, code.clone());
            code
        })
    }
}

impl Known {
    fn add(&mut self, image: Image) -> Code {
        let code = Code { id: CodeId(self.made), image: Arc::new(image) };
        self.made += 1;
        self.all.insert(code.id, code.clone());
        code
    }
}
