//! What `--gmon` and `GMON_OUT_PREFIX` mean.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use super::complain;
use super::output::Output;
use crate::format::gmon::{Gmon, Numbering, decode, file_names, first_instrumented_program};
use crate::profile::{ModuleId, Process, ProcessId, Profile};
use crate::sys::open_regular;
use crate::target::gmon_prefix::{GmonPrefixes, VARIABLE};

/// A file system's clock may be behind ours by this much.
const CLOCK_GRAIN: Duration = Duration::from_millis(20);

/// Whether a 32-bit program has written this file during the run. arcprof can't count in those, so
/// the file has what no other does.
fn is_taken(profile: &Profile, path: &Path) -> Option<bool> {
    let (file, start) = (open_regular(path).ok()?, profile.runs.first()?.started_unix_ns);
    let is_new = file.metadata().ok()?.modified().ok()? + CLOCK_GRAIN
        >= UNIX_EPOCH + Duration::from_nanos(start);
    Some(is_new && decode(file, None).ok()?.0.machine.is_narrow)
}

/// The first `-pg` program gets `path`. With `always`, the user has named that, and the command's
/// own program gets it if there is none.
pub fn files(profile: &Profile, path: &Path, always: bool) -> Vec<(ModuleId, PathBuf)> {
    let main = first_instrumented_program(profile).or(profile.program().filter(|_| always));
    let main = main.filter(|_| always || is_taken(profile, path) != Some(true));
    file_names(profile, main, path, |module| module.name().into(), Numbering::InOrder)
}

/// A process that has run no new program has its parent's environment, and the command has ours.
fn prefix_of(
    process: &Process,
    seen: &GmonPrefixes,
    parents: &HashMap<u32, u32>,
) -> Option<OsString> {
    let line = std::iter::successors(Some(process.pid), |pid| parents.get(pid).copied());
    let inherited = line.take(parents.len()).find_map(|pid| seen.get(pid));
    inherited.unwrap_or_else(|| std::env::var_os(VARIABLE))
}

/// Writes `PREFIX.PID` for each process of a `-pg` program that has `GMON_OUT_PREFIX`, as glibc does.
/// Also returns whether that leaves nothing for gmon.out.
pub fn write_by_prefix(profile: &Profile, seen: &GmonPrefixes) -> (Vec<(ModuleId, PathBuf)>, bool) {
    let parents = profile.processes.iter().map(|it| (it.pid, it.parent_pid)).collect();
    let programs: HashSet<_> = profile.processes.iter().flat_map(|it| &it.executables).collect();
    let (mut share, mut files, mut is_all) = (None, Vec::new(), true);
    for (index, process) in profile.processes.iter().enumerate() {
        let mut own = process.executables.iter().rev().chain(&process.counted).copied();
        let Some(program) = own.find(|id| profile[*id].instrumented && programs.contains(id))
        else {
            continue;
        };
        let Some(mut path) = prefix_of(process, seen, &parents) else {
            is_all = false;
            continue;
        };
        path.push(format!(".{}", process.pid));
        let gmon =
            share.get_or_insert_with(|| Gmon::by_process(profile))(ProcessId::at(index), program);
        let write =
            || -> Result<()> { Output::check(path.clone().into(), VARIABLE)?.write(&gmon.bytes()) };
        match write() {
            Ok(()) => files.push((program, path.into())),
            Err(error) if std::mem::take(&mut is_all) => complain("warning", &error),
            Err(_) => {}
        }
    }
    let is_all = is_all && !files.is_empty();
    (files, is_all)
}
