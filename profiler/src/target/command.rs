//! From a command's name to the program that the kernel will run.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};

use super::files::{Code, Files};
use super::process::{self, Status};
use crate::profile::Choice;
use crate::sys;
use crate::sys::account::Account;
use crate::sys::open_regular;

/// Beyond a program's own, glibc and the agent need 3 MiB, or three times that if glibc's files are
/// aligned to 2 MiB.
const LEAST_ADDRESS_SPACE: u64 = 16 << 20;

/// The command can't be started. `env` has an exit status for each of the two ways.
#[derive(Debug)]
pub struct CannotRun {
    pub found: bool,
    pub message: String,
}

impl fmt::Display for CannotRun {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for CannotRun {}

impl CannotRun {
    pub fn new(name: &OsStr, found: bool, why: impl fmt::Display) -> CannotRun {
        CannotRun { found, message: format!("cannot run {}: {why}", name.display()) }
    }

    pub fn exec_failed(name: &OsStr, error: &std::io::Error) -> CannotRun {
        match error.kind() {
            std::io::ErrorKind::NotFound => {
                let remedy =
                    format!("`readelf -l {}` names it as the interpreter.", name.display());
                CannotRun::new(name, false, format_args!("its loader is missing\n  {remedy}"))
            }
            _ => CannotRun::new(name, true, error),
        }
    }
}

/// The ELF file that an exec ends up in: the file itself, or a script's interpreter.
pub struct Program {
    pub code: Code,
    /// The exec changes the process's privileges, so the loader will ignore `LD_PRELOAD`.
    pub privileged: bool,
    /// Its limit on address space is so low that anything more might keep it from starting.
    pub has_low_address_space_limit: bool,
}

pub struct Command {
    pub words: Vec<OsString>,
    pub path: PathBuf,
    /// `None` for a file that may be executed but not read.
    pub program: Option<Program>,
}

fn search(name: &OsStr) -> Result<PathBuf, CannotRun> {
    let executable = |path: &&PathBuf| access(*path, AccessFlags::X_OK).is_ok();
    let is_path = name.as_bytes().contains(&b'/');
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut files: Vec<_> = if is_path {
        vec![name.into()]
    } else {
        std::env::split_paths(&folders).map(|folder| folder.join(name)).collect()
    };
    files.retain(|path| path.is_file());
    let shown = name.display();
    let (found, why) = match (files.iter().find(executable), files.first()) {
        (Some(path), _) => return Ok(path.clone()),
        (None, Some(path)) => {
            (true, format!("permission denied\n  Make it executable: chmod +x {}", path.display()))
        }
        _ if is_path && Path::new(name).is_dir() => {
            (true, "it is a folder\n  Name the program in it.".into())
        }
        _ if is_path => {
            (false, "no such file\n  Check the path, or build the program first.".into())
        }
        _ if Path::new(name).is_file() => {
            (false, format!("command not found\n  For the file in this folder, write ./{shown}"))
        }
        _ => (false, "command not found\n  Give its path, or add its folder to PATH.".into()),
    };
    Err(CannotRun::new(name, found, why))
}

impl Command {
    /// Mappings bear the names of files, and not those of links. So a pattern that is the command's name, as
    /// `redis-server` is for Debian's link, becomes the path of its file.
    pub fn follow_link(&self, pattern: &mut String) {
        let names = [self.path.file_name(), self.words.first().map(OsString::as_os_str)];
        if names.contains(&Some(pattern.as_ref()))
            && let Ok(file) = self.path.canonicalize()
            && !Choice::new(std::slice::from_ref(pattern)).has_module(&file.to_string_lossy())
        {
            *pattern = file.to_string_lossy().into();
        }
    }

    /// `account` is the user that it will be run as, if that is another.
    pub fn find(words: Vec<OsString>, account: Option<&Account>, files: &Files) -> Result<Command> {
        let name = words.first().context("no command was given")?;
        let path = search(name)?;
        let program = match open_regular(&path) {
            Err(_) => None,
            Ok(file) => Some(Program::for_user(file, std::process::id(), account, files).map_err(
                |error| {
                    let missing = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
                    let remedy =
                        "arcprof profiles x86_64 ELF programs, and scripts that start with #!.";
                    let found = missing != Some(std::io::ErrorKind::NotFound);
                    CannotRun::new(name, found, format_args!("{error:#}\n  {remedy}"))
                },
            )?),
        };
        Ok(Command { words, path, program })
    }
}

impl Program {
    /// What thread `tid` would get by executing the file.
    pub fn of(file: File, tid: u32, files: &Files) -> Result<Program> {
        Program::for_user(file, tid, None, files)
    }

    fn for_user(
        mut file: File,
        tid: u32,
        account: Option<&Account>,
        files: &Files,
    ) -> Result<Program> {
        // The kernel follows no more scripts than this.
        for _ in 0..5 {
            let mut head = [0; 256];
            let length = file.read_at(&mut head, 0)?;
            anyhow::ensure!(length > 0, "it is empty");
            let Some(line) = head[..length].strip_prefix(b"#!") else {
                let privileged = changes_privileges(&file, tid, account).unwrap_or(true);
                let path = std::fs::read_link(sys::path_of(&file))?.to_string_lossy().into_owned();
                let code = files.open(file, path)?;
                let own = code
                    .segments
                    .iter()
                    .map(|segment| segment.zeroed_end - segment.addresses.start);
                let has_low_address_space_limit = process::address_space_limit(tid)
                    < own.fold(LEAST_ADDRESS_SPACE, u64::saturating_add);
                return Ok(Program { code, privileged, has_low_address_space_limit });
            };
            let mut words = line.split(|byte| b" \t\n".contains(byte));
            let name = OsStr::from_bytes(words.find(|word| !word.is_empty()).unwrap_or_default());
            let start = if Path::new(name).is_absolute() { "root" } else { "cwd/" };
            let mut path = OsString::from(format!("/proc/{tid}/{start}"));
            path.push(name);
            file = open_regular(path.as_ref()).with_context(|| match name.as_bytes() {
                [.., b'\r'] => {
                    format!("its lines end in CRLF, which makes its interpreter {name:?}")
                }
                _ => format!("its interpreter {name:?}"),
            })?;
        }
        bail!("its interpreters are scripts, too many deep")
    }
}

fn changes_privileges(file: &File, tid: u32, account: Option<&Account>) -> Option<bool> {
    let (metadata, status) = (file.metadata().ok()?, Status::of(tid).ok()?);
    let changes = |(real, effective): (u32, u32), bit, owner| {
        real != if metadata.mode() & bit != 0 { owner } else { effective }
    };
    let (users, groups) = match account.map(|account| (account.uid.as_raw(), account.gid.as_raw()))
    {
        Some((user, group)) => ((user, user), (group, group)),
        None => (status.ids("Uid")?, status.ids("Gid")?),
    };
    Some(
        changes(users, libc::S_ISUID, metadata.uid())
            || changes(groups, libc::S_ISGID, metadata.gid())
            || users.0 != 0 && sys::has_capabilities(file),
    )
}
