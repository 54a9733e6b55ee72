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
struct Reading {
    name: String,
    has_build_id: bool,
    dwarf: Option<Dwarf>,
    faults: Faults,
}

/// Keeps what it has parsed, so that checkpoints don't parse it again.
pub struct Lines {
    readings: IndexMap<Stamp, Reading, FxBuildHasher>,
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
    match image.has_debug_info() {
        true => image.file()?.try_clone().ok(),
        false => image.instrumented.then(|| image.debug_file())?,
    }
}

/// Where the image is, and where it may have been built.
fn paths_of(image: &Image, given: &[PathBuf]) -> Vec<PathBuf> {
    let is_same =
        |path: &&PathBuf| open_regular(path).is_ok_and(|it| has_build_id(&it, &image.build_id));
    let others =
        given.iter().filter(is_same).flat_map(|it| [it.clone(), it.with_file_name(image.name())]);
    others.chain([image.path.clone().into()]).collect()
}

/// How the note on a file with faulty debug information begins.
pub fn note_start(name: &str) -> String {
    format!("Some source lines or inlined functions of {name} are missing: ")
}

impl Reading {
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
        Lines { readings: IndexMap::default(), is_wanted: true, servers, given }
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
        if let Some(reading) = self.readings.get_mut(&image.stamp())
            && reading.dwarf.take_if(|dwarf| dwarf.is_rewritten()).is_some()
        {
            reading.faults.insert(Fault::Rewritten);
        }
    }

    /// From the innermost inlined function outwards.
    pub fn at(&mut self, image: &Image, address: ElfAddr) -> Vec<SourceLine> {
        let reading = self.readings.entry(image.stamp()).or_insert_with(|| {
            let mut new = Reading {
                name: image.name().into(),
                has_build_id: !image.build_id.is_empty(),
                dwarf: None,
                faults: Faults::new(),
            };
            if let Some(file) = self.is_wanted.then(|| dwarf_of(image)).flatten() {
                let (programs, servers) = (paths_of(image, &self.given), self.servers.as_deref());
                new.dwarf = new.guard(|it| Dwarf::open(file, programs, servers, &mut it.faults));
            }
            new
        });
        let lines = reading.guard(|Reading { dwarf, faults, .. }| {
            dwarf.as_ref().map_or(Ok(Vec::new()), |dwarf| dwarf.lines(address, faults))
        });
        lines.unwrap_or_default()
    }

    /// The first fault that has been met in an image's debug information.
    pub fn fault(&self, image: &Image) -> Option<&Fault> {
        self.readings.get(&image.stamp())?.faults.first()
    }

    /// Whether debug information has been read for an image.
    pub fn has_read(&self, image: &Image) -> bool {
        self.readings.get(&image.stamp()).is_some_and(|it| it.dwarf.is_some())
    }

    /// A sentence for each file in which a fault has been met.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let readings = self.readings.values();
        readings.filter_map(|it| {
            Some(format!(
                "{}{}.",
                note_start(&it.name),
                it.faults.first()?.describe(it.has_build_id)
            ))
        })
    }
}
