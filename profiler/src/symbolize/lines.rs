//! Source lines and inlined calls, from DWARF.

use std::fs::File;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};
use rustc_hash::FxHashMap;

use crate::elf::{Image, Stamp};
use crate::profile::ElfAddr;
use crate::sys::path_of;

pub struct SourceLine {
    /// The symbol of the inlined function that the line is in.
    pub inlined: Option<String>,
    pub path: String,
    pub number: u32,
}

/// Keeps what it has parsed, so that checkpoints don't parse it again.
pub struct Lines {
    symbolizer: Symbolizer,
    /// The file that has each image's DWARF, and blazesym's name for it.
    files: FxHashMap<Stamp, Option<(File, Source<'static>)>>,
    is_wanted: bool,
}

impl Default for Lines {
    fn default() -> Lines {
        let builder = Symbolizer::builder().enable_demangling(false).enable_auto_reload(false);
        Lines { symbolizer: builder.build(), files: FxHashMap::default(), is_wanted: true }
    }
}

/// A system library's debug file would take longer to read than many programs take to run.
fn dwarf_of(image: &Image) -> Option<File> {
    match image.has_debug_info() {
        true => image.file()?.try_clone().ok(),
        false => image.instrumented.then(|| image.debug_file())?,
    }
}

impl Lines {
    /// Finds no lines, and so reads no DWARF.
    pub fn none() -> Lines {
        Lines { is_wanted: false, ..Lines::default() }
    }

    /// Forgets the files that have been rewritten in place, which must not be read again.
    pub fn check(&mut self, image: &Image) {
        if image.file().is_none() {
            self.files.insert(image.stamp(), None);
        }
    }

    /// From the innermost inlined function outwards.
    pub fn at(&mut self, image: &Image, address: ElfAddr) -> Vec<SourceLine> {
        self.at_each(image, [address]).pop().unwrap_or_default()
    }

    /// The same for many addresses, which takes less time for each.
    pub fn at_each(
        &mut self,
        image: &Image,
        addresses: impl IntoIterator<Item = ElfAddr>,
    ) -> Vec<Vec<SourceLine>> {
        // A damaged gmon file can give any address, and the last would overflow in blazesym.
        let addresses = Vec::from_iter(addresses.into_iter().map(|it| it.0.min(u64::MAX - 1)));
        let opened = self.files.entry(image.stamp()).or_insert_with(|| {
            let file = self.is_wanted.then(|| dwarf_of(image))??;
            let source = Source::Elf(Elf::new(path_of(&file)));
            Some((file, source))
        });
        let found = opened.as_ref().and_then(|(_, source)| {
            self.symbolizer.symbolize(source, Input::VirtOffset(&addresses)).ok()
        });
        let mut lines = Vec::from_iter(found.iter().flatten().map(lines_of));
        lines.resize_with(addresses.len(), Vec::new);
        lines
    }
}

fn lines_of(found: &Symbolized) -> Vec<SourceLine> {
    let Some(symbol) = found.as_sym() else { return Vec::new() };
    let inlined = symbol.inlined.iter().map(|call| (Some(&call.name), call.code_info.as_ref()));
    let outermost_first = [(None, symbol.code_info.as_deref())].into_iter().chain(inlined);
    (outermost_first.rev())
        .filter_map(|(name, line)| {
            let path = line?.dir.as_deref().unwrap_or(Path::new("")).join(&line?.file);
            Some(SourceLine {
                inlined: name.map(|name| name.to_string()),
                path: path.to_string_lossy().into_owned(),
                number: line?.line.unwrap_or(0),
            })
        })
        .collect()
}
