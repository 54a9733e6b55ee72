//! The files from which agents map stubs and read their patches. Processes share those of one file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use crate::instrument::stubs::{Setting, Stubs};
use crate::sys::memory::constant_file_by;
use crate::target::files::CodeId;

/// Files are kept for later processes, up to so many and so large in all.
const MOST_FILES: usize = 256;
const MOST_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Code,
    Patches,
}

#[derive(Clone)]
pub struct StubsFile {
    pub file: Arc<File>,
    pub bytes: u64,
}

/// The latest of each kind for each file.
#[derive(Default)]
pub struct StubsFiles(HashMap<(CodeId, Kind), (Setting, StubsFile)>);

impl StubsFiles {
    pub fn code(&mut self, stubs: &Stubs) -> io::Result<StubsFile> {
        self.share(stubs, Kind::Code, &stubs.name(), |file| stubs.write_file(file))
    }

    pub fn patches(&mut self, stubs: &Stubs) -> io::Result<StubsFile> {
        self.share(stubs, Kind::Patches, "arcprof-patches", |file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            stubs
                .patches(0..u32::MAX)
                .try_for_each(|patch| out.write_all(bytemuck::bytes_of(&patch)))?;
            out.flush()
        })
    }

    fn share(
        &mut self,
        stubs: &Stubs,
        kind: Kind,
        name: &str,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<StubsFile> {
        let (key, setting) = ((stubs.text.code.id, kind), stubs.setting());
        if let Some((_, shared)) = self.0.get(&key).filter(|(made_for, _)| *made_for == setting) {
            return Ok(shared.clone());
        }
        let file = constant_file_by(name, fill)?;
        let new = StubsFile { bytes: file.metadata()?.len(), file: Arc::new(file) };
        let kept: u64 = self.0.values().map(|(_, shared)| shared.bytes).sum();
        if self.0.len() >= MOST_FILES || kept + new.bytes > MOST_BYTES {
            self.0.clear();
        }
        self.0.insert(key, (setting, new.clone()));
        Ok(new)
    }
}
