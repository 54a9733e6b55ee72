//! Every file that a profiled process has run, opened and parsed once.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::{Deref, RangeInclusive};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};

use super::area::Area;
use super::perf_map::PerfMap;
use crate::elf::{Image, Stamp};
use crate::sys::memory::constant_file;
use crate::sys::{self, OrLog, open_regular};

/// How the name of each file in memory that holds stubs begins.
pub const STUBS_FILE: &str = "arcprof-stubs";

/// What the name of such a file says. The kernel reports a mapping with its name and nothing else of ours.
pub struct StubsName {
    /// The file that the stubs serve.
    pub served: CodeId,
    /// The address of the stubs, less what the loader has added to that file's addresses.
    pub distance: u64,
}

impl StubsName {
    pub fn file_name(&self) -> String {
        format!("{STUBS_FILE}-{}-{:x}", self.served.0, self.distance)
    }

    /// `None` unless the code is a mapped file of stubs.
    pub fn of(code: &Code) -> Option<StubsName> {
        let rest = code.path.strip_prefix(crate::elf::STUBS)?.strip_prefix('-')?;
        let (id, distance) = rest.split_once('-')?;
        let distance = u64::from_str_radix(distance, 16).ok()?;
        Some(StubsName { served: CodeId(id.parse().ok()?), distance })
    }
}

/// The paths that code with no file goes by.
pub const ANONYMOUS: &str = "[anonymous]";
pub const KERNEL: &str = "[kernel]";
/// How the names begin that the kernel gives to some kinds of anonymous memory. The last is .NET's.
const ANONYMOUS_NAMES: [&str; 7] =
    ["[anon", "[heap]", "[stack]", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:doublemapper"];

/// Whether memory of this name has no file behind it that could be read.
pub fn is_anonymous(name: &str) -> bool {
    ANONYMOUS_NAMES.iter().any(|prefix| name.starts_with(prefix))
        || name.contains("/libhugetlbfs.tmp.")
}

/// An image, with a number of its own that is cheap to compare.
#[derive(Clone)]
pub struct Code {
    pub id: CodeId,
    image: Arc<Image>,
    /// If it stands for the code that one process generates: where that names it.
    pub perf_map: Option<Arc<PerfMap>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeId(pub u32);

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
    /// What each file name and inode has meant, oldest first, for files that can no longer be opened.
    /// The folder is left out, since a chroot changes it.
    by_name: HashMap<(String, u64), Vec<Version>>,
}

/// A file had these contents for at least these nanoseconds since 1970.
struct Version {
    code: Code,
    times: RangeInclusive<u64>,
}

fn key(path: &str, inode: u64) -> (String, u64) {
    (path.rsplit('/').next().unwrap_or_default().into(), inode)
}

/// When its contents can last have changed. Deleting a file moves its ctime too.
fn changed(file: &Metadata) -> u64 {
    let (seconds, rest) = match file.nlink() {
        0 => (file.mtime(), file.mtime_nsec()),
        _ => (file.ctime(), file.ctime_nsec()),
    };
    let time = (seconds as u64).wrapping_mul(1_000_000_000).wrapping_add(rest as u64);
    // Another machine's clock may have stamped it.
    if time > sys::unix_now() { 0 } else { time }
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

    pub fn is_open(&self, id: CodeId) -> bool {
        self.known().all.contains_key(&id)
    }

    /// The file with this stamp, if it is still open.
    pub fn with_stamp(&self, stamp: Stamp) -> Option<Code> {
        self.known().by_stamp.get(&stamp).cloned()
    }

    pub fn built_with_pg(&self) -> Vec<Code> {
        self.known().all.values().filter(|code| code.instrumented).cloned().collect()
    }

    pub fn open(&self, file: File, path: String) -> Result<Code> {
        self.identify(&file.metadata()?, path, Some(file))
    }

    /// The file at `place`, which goes by `path`. One that is known is not opened again.
    pub fn open_at(&self, place: &Path, path: String) -> Result<Code> {
        let known = self.identify(&std::fs::metadata(place)?, path.clone(), None);
        known.or_else(|_| self.open(open_regular(place)?, path))
    }

    /// Without the file, this finds only one that is known.
    fn identify(&self, metadata: &Metadata, path: String, file: Option<File>) -> Result<Code> {
        let mut known = self.known();
        let code = match known.by_stamp.get(&Stamp::of(metadata)) {
            Some(code) => code.clone(),
            None => known.add(Image::open(file.context("it is new")?, path.clone())?),
        };
        known.by_stamp.insert(Stamp::of(metadata), code.clone());
        let versions = known.by_name.entry(key(&path, metadata.ino())).or_default();
        let same = versions.pop_if(|last| last.code == code);
        let since = same.map_or_else(|| changed(metadata), |same| *same.times.start());
        versions.push(Version { code: code.clone(), times: since..=sys::unix_now() });
        Ok(code)
    }

    /// Closes the files that no [`Code`] stands for. Their ids must not be used again.
    pub fn forget_unused(&self) {
        let Known { all, by_stamp, by_name, .. } = &mut *self.known();
        let mut own = HashMap::<CodeId, usize>::new();
        let named = by_name.values().flatten().map(|version| &version.code);
        for code in all.values().chain(by_stamp.values()).chain(named) {
            *own.entry(code.id).or_default() += 1;
        }
        all.retain(|id, code| Arc::strong_count(&code.image) > own[id]);
        by_stamp.retain(|_, code| all.contains_key(&code.id));
        by_name.retain(|_, versions| {
            versions.retain(|version| all.contains_key(&version.code.id));
            !versions.is_empty()
        });
    }

    /// Says what a mapping of this name and inode holds.
    pub fn alias(&self, name: &str, inode: u64, code: &Code) {
        let version = Version { code: code.clone(), times: 0..=u64::MAX };
        self.known().by_name.insert(key(name, inode), vec![version]);
    }

    /// What stands for the file of stubs that has this name.
    pub fn stubs(&self, name: &str) -> Code {
        self.nameless(&name.replacen(STUBS_FILE, crate::elf::STUBS, 1))
    }

    /// Says that the segment of this name and inode holds those, for as long as the result is held.
    pub fn name_stubs(&self, segment: &str, inode: u64, name: &str) -> Code {
        let code = self.stubs(name);
        self.alias(segment, inode, &code);
        code
    }

    /// Code that has no file, such as `[kernel]`.
    pub fn nameless(&self, name: &str) -> Code {
        self.recall(key(name, 0), u64::MAX, || Image::missing(name.into()))
    }

    /// Stands for the code that one process generates.
    pub fn generated(&self, perf_map: PerfMap) -> Code {
        let mut known = self.known();
        let code =
            Code { perf_map: Some(perf_map.into()), ..known.add(Image::missing(ANONYMOUS.into())) };
        known.all.insert(code.id, code.clone());
        code
    }

    /// The code behind a mapping, as the kernel described that `age` nanoseconds ago.
    pub fn mapped(&self, pid: u32, area: &Area, age: u64) -> Code {
        let Area { ref addresses, name, device, inode, .. } = *area;
        let time = sys::unix_now().saturating_sub(age);
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        let path = String::from_utf8_lossy(name).into_owned();
        if path == "[vdso]" {
            let read = || Image::open(vdso()?, path.clone());
            return self.recall(key(&path, 0), u64::MAX, || {
                read().unwrap_or(Image::missing(path.clone()))
            });
        }
        if crate::sys::segment::is_ours(&path) {
            return self.nameless(crate::elf::AGENT);
        }
        if crate::sys::segment::has_stubs(&path) {
            return self
                .recall(key(&path, inode), u64::MAX, || Image::missing(crate::elf::STUBS.into()));
        }
        if let Some(name) = path.strip_prefix("/memfd:").filter(|name| name.starts_with(STUBS_FILE))
        {
            return self.stubs(name);
        }
        if let Some(agent) = self.agent(&path, inode) {
            return agent;
        }
        if is_anonymous(&path) {
            return self.nameless(ANONYMOUS);
        }
        if inode == 0 {
            return self.nameless(if path.starts_with('[') { &path } else { ANONYMOUS });
        }
        let mut inside = PathBuf::from(format!("/proc/{pid}/root")).into_os_string();
        inside.push(OsStr::from_bytes(name));
        let exact = format!("/proc/{pid}/map_files/{:x}-{:x}", addresses.start, addresses.end);
        let program = format!("/proc/{pid}/exe");
        let places: [&OsStr; 4] =
            [exact.as_ref(), &inside, OsStr::from_bytes(name), program.as_ref()];
        // Only the inode is compared: overlayfs and btrfs tell stat of another device.
        let mut looks = places.into_iter().filter_map(|place| std::fs::metadata(place).ok());
        // If the device agrees too, the name is enough. That is far quicker than a path through /proc.
        let by_name = std::fs::metadata(OsStr::from_bytes(name)).ok();
        let by_name = by_name.filter(|file| (file.dev(), file.ino()) == (device, inode));
        let Some(metadata) = by_name.or_else(|| looks.find(|file| file.ino() == inode)) else {
            return self.recall(key(&path, inode), time, || Image::refused(None, path.clone()));
        };
        let open = || {
            (places.into_iter().filter_map(|place| open_regular(place.as_ref()).ok()))
                .find(|file| file.metadata().is_ok_and(|metadata| metadata.ino() == inode))
        };
        // Most files have been seen before, and need not be opened.
        let opened = self
            .identify(&metadata, path.clone(), None)
            .or_else(|_| self.open(open().context("it is gone or out of reach")?, path.clone()));
        let opened = opened.or_log(format_args!("read {path:?}"));
        // It may have been rewritten since, or another file have got its inode.
        opened.filter(|_| age == 0).unwrap_or_else(|| {
            self.recall(key(&path, inode), time, || Image::refused(open(), path.clone()))
        })
    }

    /// Our own agent, if this is its name and inode. No file has that path, so a search for it would be a long one.
    fn agent(&self, path: &str, inode: u64) -> Option<Code> {
        path.strip_prefix("/memfd:")?;
        let known = self.known();
        let code = &known.by_name.get(&key(path, inode))?.last()?.code;
        (code.path == crate::elf::AGENT).then(|| code.clone())
    }

    /// What a shared mapping of this file holds. The loader makes none, so if the file is no program or
    /// library, a runtime is generating code through it.
    pub fn shared(&self, code: Code) -> Code {
        if code.is_unreadable() { self.nameless(ANONYMOUS) } else { code }
    }

    #[cfg(test)]
    pub fn add(&self, image: Image) -> Code {
        self.known().add(image)
    }

    /// What it meant at that time. The last meaning that we have seen is taken to hold still.
    fn recall(&self, key: (String, u64), time: u64, make: impl FnOnce() -> Image) -> Code {
        let mut known = self.known();
        let versions = known.by_name.get(&key).map_or(&[][..], Vec::as_slice);
        let last = versions.last().filter(|last| *last.times.start() <= time);
        if let Some(version) =
            last.or_else(|| versions.iter().rfind(|version| version.times.contains(&time)))
        {
            return version.code.clone();
        }
        let code = known.add(make());
        let version = Version { code: code.clone(), times: 0..=time };
        known.by_name.entry(key).or_default().insert(0, version);
        code
    }
}

impl Known {
    fn add(&mut self, image: Image) -> Code {
        let code = Code { id: CodeId(self.made), image: Arc::new(image), perf_map: None };
        self.made += 1;
        self.all.insert(code.id, code.clone());
        code
    }
}
