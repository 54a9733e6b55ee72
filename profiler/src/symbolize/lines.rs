//! Source lines and inlined calls. A fault in debug information costs only those, and gets a note.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Servers;
use super::dwarf::{Dwarf, Fault, Faults, SourceLine};
use crate::elf::{Image, Stamp, has_build_id};
use crate::profile::ElfAddr;
use crate::sys::open_regular;

/// One image's debug information, as far as it has been read.
struct DebugInfo {
    name: String,
    has_build_id: bool,
    dwarf: Option<Dwarf>,
    faults: Faults,
}

/// Keeps what it has parsed, so that checkpoints don't parse it again.
pub struct Lines {
    infos: IndexMap<Stamp, DebugInfo, FxBuildHasher>,
    is_wanted: bool,
    servers: Option<Arc<Servers>>,
    /// Files that the user has named.
    given: Vec<PathBuf>,
}

impl Default for Lines {
    fn default() -> Lines {
        Lines::asking(None, Vec::new())
    }
}

/// A system library's debug file would take longer to read than many programs take to run.
fn dwarf_of(image: &Image) -> Option<File> {
    if image.has_debug_info() {
        image.file()?.try_clone().ok()
    } else if image.instrumented {
        image.debug_file()
    } else {
        None
    }
}

/// Where the image is, and where it may have been built.
fn paths_of(image: &Image, given: &[PathBuf]) -> Vec<PathBuf> {
    let is_same =
        |path: &&PathBuf| open_regular(path).is_ok_and(|file| has_build_id(&file, &image.build_id));
    let others = given
        .iter()
        .filter(is_same)
        .flat_map(|path| [path.clone(), path.with_file_name(image.name())]);
    others.chain([image.path.clone().into()]).collect()
}

/// How the note on a file with faulty debug information begins.
pub fn note_start(name: &str) -> String {
    format!("Some source lines or inlined functions of {name} are missing: ")
}

impl DebugInfo {
    /// Turns an error into a fault. A parser that has panicked is not used again.
    fn guard<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(|| read(self))).unwrap_or_else(|_| {
            self.dwarf = None;
            Err(anyhow!("it broke the parser"))
        });
        result.map_err(|error| self.faults.insert(Fault::Damaged(error.to_string()))).ok()
    }
}

impl Lines {
    /// Asks these servers for any file of dwz's that is not on this machine. Split DWARF is also
    /// looked for beside those `given` files that are from the same build.
    pub fn asking(servers: Option<Arc<Servers>>, given: Vec<PathBuf>) -> Lines {
        Lines { infos: IndexMap::default(), is_wanted: true, servers, given }
    }

    /// Finds no lines, and so reads no DWARF.
    pub fn none() -> Lines {
        Lines { is_wanted: false, ..Lines::default() }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Forgets the files that have been rewritten in place, which must not be read again.
    pub fn check(&mut self, image: &Image) {
        if let Some(info) = self.infos.get_mut(&image.stamp())
            && info.dwarf.take_if(|dwarf| dwarf.is_rewritten()).is_some()
        {
            info.faults.insert(Fault::Rewritten);
        }
    }

    /// From the innermost inlined function outwards.
    pub fn at(&mut self, image: &Image, address: ElfAddr) -> Vec<SourceLine> {
        let info = self.infos.entry(image.stamp()).or_insert_with(|| {
            let mut new = DebugInfo {
                name: image.name().into(),
                has_build_id: !image.build_id.is_empty(),
                dwarf: None,
                faults: Faults::new(),
            };
            if let Some(file) = self.is_wanted.then(|| dwarf_of(image)).flatten() {
                let (programs, servers) = (paths_of(image, &self.given), self.servers.as_deref());
                new.dwarf =
                    new.guard(|info| Dwarf::open(file, programs, servers, &mut info.faults));
            }
            new
        });
        let lines = info.guard(|DebugInfo { dwarf, faults, .. }| {
            dwarf.as_ref().map_or(Ok(Vec::new()), |dwarf| dwarf.lines(address, faults))
        });
        lines.unwrap_or_default()
    }

    /// The first fault that has been met in an image's debug information.
    pub fn fault(&self, image: &Image) -> Option<&Fault> {
        self.infos.get(&image.stamp())?.faults.first()
    }

    /// Whether debug information has been read for an image.
    pub fn has_read(&self, image: &Image) -> bool {
        self.infos.get(&image.stamp()).is_some_and(|info| info.dwarf.is_some())
    }

    /// A sentence for each file in which a fault has been met.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let infos = self.infos.values();
        infos.filter_map(|info| {
            Some(format!(
                "{}{}.",
                note_start(&info.name),
                info.faults.first()?.describe(info.has_build_id)
            ))
        })
    }
}
