//! Finding the separate debug file of a stripped binary, where gdb would look.

use std::fs::File;
use std::path::{Path, PathBuf};

use object::Object;

use super::{Image, parse};
use crate::sys::memory::with_contents;
use crate::sys::open_regular;

/// Names folders to search before `/usr/lib/debug`, separated by colons.
const VARIABLE: &str = "ARCPROF_DEBUG_DIRS";
/// A larger file is not read through for its checksum, and so needs a build-id.
const MOST_SUMMED: usize = 1 << 30;

impl Image {
    /// A file with the same build-id, or else with the checksum that the debuglink gives.
    pub fn debug_file(&self) -> Option<File> {
        let link = self.with_elf(|elf| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            Some((String::from_utf8_lossy(name).into_owned(), checksum))
        })?;
        let matches = |bytes: &[u8]| match (&self.build_id[..], &link) {
            ([], link) => link
                .as_ref()
                .is_some_and(|link| bytes.len() <= MOST_SUMMED && link.1 == crc32fast::hash(bytes)),
            (id, _) => parse(bytes).is_ok_and(|elf| elf.build_id().ok().flatten() == Some(id)),
        };
        (self.debug_paths(link.as_ref().map(|link| &*link.0)).into_iter())
            .filter(|path| path != Path::new(&self.path))
            .filter_map(|path| open_regular(&path).ok())
            .find(|file| with_contents(file, matches).unwrap_or(false))
    }

    fn debug_paths(&self, link: Option<&str>) -> Vec<PathBuf> {
        let chosen = std::env::var_os(VARIABLE);
        let mut roots: Vec<_> = chosen.iter().flat_map(std::env::split_paths).collect();
        roots.push("/usr/lib/debug".into());

        let mut paths = Vec::new();
        if let [first, rest @ ..] = &self.build_id[..] {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            let name = format!(".build-id/{first:02x}/{rest}.debug");
            paths.extend(roots.iter().map(|root| root.join(&name)));
        }
        if let Some((name, folder)) = link.zip(Path::new(&self.path).parent()) {
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            let relative = folder.strip_prefix("/").unwrap_or(folder);
            paths.extend(
                roots.iter().flat_map(|root| [root.join(relative).join(name), root.join(name)]),
            );
        }
        paths
    }
}
