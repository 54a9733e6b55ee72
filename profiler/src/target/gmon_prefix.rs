//! Where glibc would have written each process's gmon file, by its `GMON_OUT_PREFIX`.
//!
//! The variable may be set inside the command, as ctest does. It is heeded there if the engine is inline, and
//! the process has our user and root folder. For any other process, our own variable applies. A relative
//! prefix counts from the folder in which the program started.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::elf::has_own_constant;
use crate::sys::open_regular;

pub const VARIABLE: &str = "GMON_OUT_PREFIX";

/// Whether a `-pg` file has the variable's name, as one that sets it does.
pub fn may_be_set_by(path: &Path) -> bool {
    open_regular(path).is_ok_and(|file| has_own_constant(&file, VARIABLE))
}

/// By pid, for the processes that have been looked at. Clones share what they learn.
#[derive(Clone, Default)]
pub struct GmonPrefixes(Arc<Mutex<HashMap<u32, Option<OsString>>>>);

/// `None` if it can't be told. A process must not have us write where it could not write itself.
fn prefix_of(tid: u32) -> Option<Option<OsString>> {
    let folder = PathBuf::from(format!("/proc/{tid}"));
    let identity =
        |path: PathBuf| path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok();
    let is_like_us = folder.metadata().ok()?.uid() == nix::unistd::geteuid().as_raw()
        && identity(folder.join("root"))? == identity("/".into())?;
    if !is_like_us {
        return None;
    }
    let environment = super::process::environment(tid);
    let start = format!("{VARIABLE}=");
    let mut variables = environment.split(|&byte| byte == 0);
    let Some(prefix) = variables.find_map(|variable| variable.strip_prefix(start.as_bytes()))
    else {
        return Some(None);
    };
    Some(Some(folder.join("cwd").read_link().ok()?.join(OsStr::from_bytes(prefix)).into()))
}

impl GmonPrefixes {
    /// For a process that waits at the start of a program.
    pub fn look_at(&self, pid: u32, tid: u32) {
        let found = prefix_of(tid).map(|prefix| (pid, prefix));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
    }

    /// The outer `None` is for a process that has not been looked at.
    pub fn get(&self, pid: u32) -> Option<Option<OsString>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&pid).cloned()
    }
}
