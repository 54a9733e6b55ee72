//! Writing a file so that it is either whole or as it was, and writing to the standard streams.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

use crate::report::words::printable;

fn buffered(
    out: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, out);
    fill(&mut out).and_then(|()| out.flush())
}

/// A reader that has left is no error.
fn to_stream(
    out: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    buffered(out, fill).or_else(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
    })
}

pub fn print(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    to_stream(io::stdout().lock(), fill).context("cannot write to standard output")
}

/// Prints what the user should know about an output, if standard error takes it.
pub fn remark(severity: &str, text: &str) {
    let _ = writeln!(io::stderr(), "{severity}: {}", printable(text));
}

pub struct Output {
    pub path: PathBuf,
    /// The option that chooses another path.
    option: &'static str,
}

impl Output {
    /// Fails now if writing is bound to fail later.
    pub fn check(path: PathBuf, option: &'static str) -> Result<Output> {
        let output = Output { path, option };
        let path = &output.path;
        let result = if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            Err(io::ErrorKind::IsADirectory.into())
        } else if output.is_stream() {
            access(path, AccessFlags::W_OK).map_err(io::Error::from)
        } else {
            let name = fs::symlink_metadata(path).map(drop);
            name.or_else(
                |error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) },
            )
            .and_then(|()| output.draft().map(drop))
        };
        output.explain(result).map(|()| output)
    }

    /// Whether it is a device, a pipe or an open descriptor, which can't be replaced.
    pub fn is_stream(&self) -> bool {
        let is_descriptor = ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"]
            .iter()
            .any(|it| self.path.starts_with(it));
        is_descriptor || self.path.metadata().is_ok_and(|metadata| !metadata.is_file())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        // tempfile's own errors name the temporary file, which means nothing to the user.
        access(&Path::new(".").join(folder), AccessFlags::W_OK)?;
        tempfile::Builder::new()
            .prefix(".arcprof-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        // A profile whose reader has left is lost, so that is an error here.
        self.write_with(|out| {
            out.write_all(bytes).and_then(|()| out.flush()).map_err(io::Error::other)
        })
    }

    /// For contents that need not fit in memory.
    pub fn write_with(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let write = || {
            if self.is_stream() {
                return to_stream(OpenOptions::new().append(true).open(&self.path)?, fill);
            }
            let mut draft = self.draft()?;
            buffered(draft.as_file_mut(), fill)?;
            draft.as_file().sync_data()?;
            draft.persist(&self.path).map(drop).map_err(|failure| failure.error)
        };
        self.explain(write())
    }

    fn explain(&self, result: io::Result<()>) -> Result<()> {
        result.map_err(|error| {
            let first = if error.kind() == io::ErrorKind::NotFound {
                "Create its folder, or choose"
            } else {
                "Choose"
            };
            anyhow!(
                "cannot write {}: {error}\n  {first} another place with {}.",
                self.path.display(),
                self.option
            )
        })
    }
}
