//! Finding what has been stripped from a binary: in a file where gdb would look, or packed inside it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::limits::MOST_TABLE_BYTES;
use super::{Image, build_id, parse_any};
use crate::sys::memory::with_contents;
use crate::sys::open_regular;

/// Names folders to search before `/usr/lib/debug`, separated by colons.
const VARIABLE: &str = "ARCPROF_DEBUG_DIRS";
/// A larger file is not read through for its checksum, and so needs a build-id.
const MOST_SUMMED: usize = 1 << 30;
/// What a debug file's name usually has after its program's.
const ENDINGS: [&str; 3] = ["debug", "dbg", "sym"];

/// The folders that hold debug files.
pub fn debug_roots() -> Vec<PathBuf> {
    let chosen = std::env::var_os(VARIABLE);
    chosen.iter().flat_map(std::env::split_paths).chain(["/usr/lib/debug".into()]).collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where those folders would have the file with a build-id.
pub fn paths_by_build_id(id: &[u8]) -> Vec<PathBuf> {
    let [first, rest @ ..] = id else { return Vec::new() };
    let name = format!(".build-id/{first:02x}/{}.debug", hex(rest));
    debug_roots().iter().map(|root| root.join(&name)).collect()
}

pub fn has_build_id(file: &File, id: &[u8]) -> bool {
    let has_it = |bytes: &[u8]| object::File::parse(bytes).is_ok_and(|elf| build_id(&elf) == id);
    with_contents(file, has_it).unwrap_or(false)
}

/// Whether it has a symbol table or any DWARF. One of dwz's files may have only strings.
pub fn has_names(file: &File) -> bool {
    let is_dwarf = |name: &str| {
        name.starts_with(".debug_") && name != ".debug_gdb_scripts" || name.starts_with(".zdebug_")
    };
    let has_them = |bytes: &[u8]| {
        object::File::parse(bytes).is_ok_and(|elf| {
            elf.symbol_table().is_some()
                || elf.sections().any(|section| section.name().is_ok_and(is_dwarf))
        })
    };
    with_contents(file, has_them).unwrap_or(false)
}

/// Whether symbols may have been taken from it. A whole table has local functions among its first
/// entries, from the compiler's start-up files.
fn may_be_stripped(elf: &object::File) -> bool {
    !elf.symbols().any(|symbol| symbol.is_local() && symbol.kind() == SymbolKind::Text)
        || elf.section_by_name(".gnu_debuglink").is_some() && !elf.has_debug_symbols()
}

/// The ELF file of symbols that MiniDebugInfo packs into a section.
fn unpack(elf: &object::File) -> Option<Vec<u8>> {
    let packed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    let stream = xz2::stream::Stream::new_stream_decoder(MOST_TABLE_BYTES, 0).ok()?;
    let (reader, mut bytes) = (xz2::bufread::XzDecoder::new_stream(packed, stream), Vec::new());
    reader.take(MOST_TABLE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

impl Image {
    /// The name and the checksum of its debug file.
    pub fn debuglink(&self) -> Option<(String, u32)> {
        self.with_any_elf(|elf| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            Some((String::from_utf8_lossy(name).into_owned(), checksum))
        })?
    }

    /// A file with the same build-id, or else with the checksum that the debuglink gives.
    pub fn debug_file(&self) -> Option<File> {
        let link = self.debuglink();
        let matches = |file: &File| match (&self.build_id[..], &link) {
            ([], None) => false,
            ([], Some((_, checksum))) => {
                let sum =
                    |bytes: &[u8]| (bytes.len() <= MOST_SUMMED).then(|| crc32fast::hash(bytes));
                with_contents(file, sum).is_ok_and(|sum| sum == Some(*checksum))
            }
            (id, _) => has_build_id(file, id),
        };
        self.debug_paths().iter().filter_map(|path| open_regular(path).ok()).find(matches)
    }

    /// Where its debug file may be.
    pub fn debug_paths(&self) -> Vec<PathBuf> {
        let (mut paths, roots) = (paths_by_build_id(&self.build_id), debug_roots());
        let own = Path::new(&self.path);
        let Some(folder) = own.parent().filter(|_| !self.path.starts_with('[')) else {
            return paths;
        };
        let relative = folder.strip_prefix("/").unwrap_or(folder);
        let usual = ENDINGS.map(|ending| format!("{}.{ending}", self.name()));
        for name in self.debuglink().map(|(name, _)| name).iter().chain(&usual) {
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            paths.extend(
                roots.iter().flat_map(|root| [root.join(relative).join(name), root.join(name)]),
            );
        }
        paths.retain(|path| path != own);
        paths
    }

    /// Visits the file. If that may lack symbols, it then visits its debug file, or else the
    /// symbols that are packed inside it.
    pub fn with_symbol_tables(&self, mut visit: impl FnMut(&object::File)) {
        let is_stripped = self.with_any_elf(|elf| {
            visit(elf);
            may_be_stripped(elf)
        });
        let mut visit_table = |bytes: &[u8]| {
            let elf = parse_any(bytes).ok().filter(|elf| elf.symbol_table().is_some());
            elf.map(|elf| visit(&elf))
        };
        if is_stripped == Some(true)
            && self
                .debug_file()
                .and_then(|file| with_contents(&file, &mut visit_table).ok()?)
                .is_none()
            && let Some(bytes) = self.with_any_elf(unpack).flatten()
        {
            visit_table(&bytes);
        }
    }
}
