//! Writing a file so that it is either whole or as it was, and writing to the standard streams.

use std::fs::{Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{AccessFlags, access};

use crate::profile::printable;
use crate::sys::account::give_to_caller;
use crate::sys::draft;

/// A draft's name is eight bytes longer, for a moment.
const LONGEST_NAME: usize = 255 - 8;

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
        } else if path.file_name().is_some_and(|name| name.len() > LONGEST_NAME) {
            Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
        } else {
            draft(path, 0o666).map(drop)
        };
        output.explain(result).map(|()| output)
    }

    fn is_descriptor(&self) -> bool {
        ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"]
            .iter()
            .any(|prefix| self.path.starts_with(prefix))
    }

    /// Whether it is a device, a pipe or an open descriptor, which can't be replaced. A link is
    /// never followed: somebody else may have put it there for root to write through.
    pub fn is_stream(&self) -> bool {
        let is_special = |metadata: Metadata| !metadata.is_file() && !metadata.is_symlink();
        self.is_descriptor() || self.path.symlink_metadata().is_ok_and(is_special)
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
                let flags = if self.is_descriptor() { 0 } else { libc::O_NOFOLLOW };
                let stream =
                    OpenOptions::new().append(true).custom_flags(flags).open(&self.path)?;
                return to_stream(stream, fill);
            }
            let mut draft = draft(&self.path, 0o666)?;
            give_to_caller(draft.as_file());
            buffered(&mut draft, fill)?;
            draft.commit()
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
