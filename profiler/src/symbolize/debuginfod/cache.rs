//! The folder in which elfutils keeps what it has fetched, so that gdb and arcprof share it.

use std::env::{home_dir, var_os};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::elf::hex;

/// How long an empty file says that no server has it, unless the cache's `cache_miss_s` differs.
const MISS_SECONDS: u64 = 600;
const LONGEST_NAME: usize = 200;

#[derive(Clone)]
pub struct Cache(PathBuf);

impl Cache {
    pub fn of_user() -> Cache {
        let chosen = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = home_dir().unwrap_or_default();
        let old = Some(home.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
        let usual = crate::sys::cache_home();
        Cache(chosen("DEBUGINFOD_CACHE_PATH").or(old).unwrap_or(usual.join("debuginfod_client")))
    }

    /// The place of a build's debug file, or of one of its sources.
    pub fn place(&self, build_id: &[u8], source: Option<&str>) -> PathBuf {
        let name = match source.map(|path| path.replace('#', "#_").replace('/', "##")) {
            None => "debuginfo".into(),
            Some(name) if name.len() <= LONGEST_NAME => format!("source{name}"),
            Some(name) => {
                let end = &name[name.ceil_char_boundary(name.len() - LONGEST_NAME)..];
                format!("source-{:08x}-{end}", crc32fast::hash(name.as_bytes()))
            }
        };
        self.0.join(hex(build_id)).join(name)
    }

    /// Whether the servers have lately said that they lack what belongs in this place.
    pub fn is_recent_miss(&self, place: &Path) -> bool {
        let Some(mark) = place.metadata().ok().filter(|metadata| metadata.len() == 0) else {
            return false;
        };
        let chosen = std::fs::read_to_string(self.0.join("cache_miss_s")).unwrap_or_default();
        let limit = Duration::from_secs(chosen.trim().parse().unwrap_or(MISS_SECONDS));
        mark.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < limit))
    }
}
