//! Split DWARF: a `.dwo` file for each object file, or one `.dwp` package of them all.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use anyhow::Result;
use gimli::{DwarfPackage, Section, SectionId};
use object::{Object, ObjectSection};

use super::sections::{Reader, Sections};
use crate::elf::debug_roots;
use crate::sys::open_regular;
use crate::sys::shared_bytes::SharedBytes;

/// A `.dwo` file is read whole, since a build may rewrite it at any time.
const MOST_BYTES: u64 = 1 << 30;

type Request = SplitDwarfLoad<Reader>;

/// The folders in which a program's split DWARF may have been put.
fn folders(program: &Path) -> impl Iterator<Item = PathBuf> {
    program.parent().map(Path::to_owned).into_iter().chain(debug_roots())
}

pub fn package_paths(program: &Path) -> impl Iterator<Item = PathBuf> {
    let name = Path::new(program.file_name().unwrap_or_default()).with_added_extension("dwp");
    folders(program).map(move |folder| folder.join(&name))
}

pub fn package(sections: &Sections) -> Result<DwarfPackage<Reader>> {
    DwarfPackage::load(|id| sections.get_split(id), sections.empty())
}

fn path_from(text: &Option<Reader>) -> &Path {
    Path::new(OsStr::from_bytes(text.as_deref().unwrap_or_default()))
}

/// Where the compiler wrote the `.dwo` file.
pub fn recorded_path(request: &Request) -> PathBuf {
    path_from(&request.comp_dir).join(path_from(&request.path))
}

/// The DWARF in a `.dwo` file, if that is from the same compilation.
fn read(path: &Path, request: &Request) -> Option<gimli::Dwarf<Reader>> {
    let mut bytes = Vec::new();
    open_regular(path).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    let bytes = SharedBytes::own(bytes);
    let sections = Sections::of(&bytes).ok()?;
    let mut dwarf = gimli::Dwarf::load(|id| sections.get_split(id)).ok()?;
    dwarf.make_dwo(&request.parent);
    // With -fdebug-types-section, each type is in a section of this name too.
    let name = SectionId::DebugInfo.dwo_name();
    for section in sections.elf.sections().filter(|section| section.name().ok() == name) {
        dwarf.debug_info = sections.read(&section).ok()?.into();
        if start_at_unit(&mut dwarf, request).is_some() {
            return Some(dwarf);
        }
    }
    None
}

/// Drops the units that come before the wanted one, since addr2line reads only the first.
fn start_at_unit(dwarf: &mut gimli::Dwarf<Reader>, request: &Request) -> Option<()> {
    let mut headers = dwarf.units();
    let offset = loop {
        let header = headers.next().ok()??;
        let offset = header.debug_info_offset()?;
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(request.dwo_id)) {
            break offset;
        }
    };
    dwarf.debug_info = dwarf.debug_info.reader().range_from(offset.0..).into();
    Some(())
}

/// Looks where the `.dwo` file was written, and then in the places that it may have moved to.
pub fn find(program: &Path, request: &Request) -> Option<gimli::Dwarf<Reader>> {
    let relative = path_from(&request.path);
    let name = relative.file_name().unwrap_or_default();
    let moved = folders(program).flat_map(|folder| [folder.join(relative), folder.join(name)]);
    [recorded_path(request)].into_iter().chain(moved).find_map(|path| read(&path, request))
}
