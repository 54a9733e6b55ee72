//! Source lines and inlined calls. A fault in debug information costs only those, and gets a note.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Servers;
use super::dwarf::{Dwarf, Fault, Faults, SourceLine};
use crate::elf::{Image, Stamp};
use crate::profile::ElfAddr;

/// One image's debug information, as far as it has been read.
struct Reading {
    name: String,
    dwarf: Option<Dwarf>,
    faults: Faults,
}

/// Keeps what it has parsed, so that checkpoints don't parse it again.
pub struct Lines {
    readings: IndexMap<Stamp, Reading, FxBuildHasher>,
    is_wanted: bool,
    servers: Option<Arc<Servers>>,
}

impl Default for Lines {
    fn default() -> Lines {
        Lines::asking(None)
    }
}

/// A system library's debug file would take longer to read than many programs take to run.
fn dwarf_of(image: &Image) -> Option<File> {
    match image.has_debug_info() {
        true => image.file()?.try_clone().ok(),
        false => image.instrumented.then(|| image.debug_file())?,
    }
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
    /// Asks these servers for any file of dwz's that is not on this machine.
    pub fn asking(servers: Option<Arc<Servers>>) -> Lines {
        Lines { readings: IndexMap::default(), is_wanted: true, servers }
    }

    /// Finds no lines, and so reads no DWARF.
    pub fn none() -> Lines {
        Lines { is_wanted: false, ..Lines::default() }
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
            let mut new = Reading { name: image.name().into(), dwarf: None, faults: Faults::new() };
            if let Some(file) = self.is_wanted.then(|| dwarf_of(image)).flatten() {
                let (program, servers) = (image.path.as_ref(), self.servers.as_deref());
                new.dwarf = new.guard(|it| Dwarf::open(file, program, servers, &mut it.faults));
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

    /// A sentence for each file in which a fault has been met.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let readings = self.readings.values();
        readings.filter_map(|it| Some(format!("{}{}.", note_start(&it.name), it.faults.first()?)))
    }
}
