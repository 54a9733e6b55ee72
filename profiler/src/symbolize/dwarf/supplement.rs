//! The file into which dwz moves what several debug files have in common.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gimli::Reader as _;
use object::Object;

use super::sections::{Sections, with_sections};
use crate::elf::{debug_roots, has_build_id, paths_by_build_id};
use crate::sys::{open_regular, path_of};

/// How a file refers to its supplement.
pub struct Link {
    pub path: PathBuf,
    /// The supplement's build-id, or the checksum that both files have in `.debug_sup`.
    pub id: Vec<u8>,
}

/// DWARF 5's link, which the supplement has too, and whether this file is the supplement.
fn standard_link(sections: &Sections) -> Result<Option<(Link, bool)>> {
    let mut record = sections.named(".debug_sup")?;
    if record.is_empty() {
        return Ok(None);
    }
    let (_version, is_supplement) = (record.read_u16()?, record.read_u8()? != 0);
    let (path, length) = (record.read_null_terminated_slice()?, record.read_uleb128()?);
    Ok(Some((Link::new(&path, &record.split(length as usize)?), is_supplement)))
}

impl Link {
    fn new(path: &[u8], id: &[u8]) -> Link {
        Link { path: OsStr::from_bytes(path).into(), id: id.into() }
    }

    pub fn of(sections: &Sections) -> Result<Option<Link>> {
        Ok(match sections.elf.gnu_debugaltlink()? {
            Some((path, id)) => Some(Link::new(path, id)),
            None => standard_link(sections)?.map(|(link, _)| link),
        })
    }

    fn leads_to(&self, file: &File) -> bool {
        has_build_id(file, &self.id)
            || matches!(with_sections(file, standard_link), Ok(Some((own, true))) if own.id == self.id)
    }

    /// `origin` is the file that has the link.
    pub fn find(&self, origin: &File) -> Option<File> {
        let origin = std::fs::read_link(path_of(origin)).unwrap_or_default();
        let folder = origin.parent().unwrap_or(Path::new("/"));
        let name = self.path.file_name().unwrap_or_default();
        let mut paths = vec![folder.join(&self.path), folder.join(name)];
        paths.extend(paths_by_build_id(&self.id));
        // A distribution's package of debug files may have been unpacked anywhere.
        let packaged = PathBuf::from_iter(self.path.iter().skip_while(|part| *part != ".dwz"));
        paths.extend(debug_roots().iter().flat_map(|root| [root.join(&packaged), root.join(name)]));
        paths.iter().filter_map(|path| open_regular(path).ok()).find(|file| self.leads_to(file))
    }
}
