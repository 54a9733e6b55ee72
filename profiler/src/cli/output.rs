//! Writing a file so that it is either whole or as it was.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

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
        let write = || {
            if self.is_stream() {
                return OpenOptions::new().append(true).open(&self.path)?.write_all(bytes);
            }
            let mut draft = self.draft()?;
            draft.as_file_mut().write_all(bytes)?;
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
