//! What `--gmon` and `GMON_OUT_PREFIX` mean.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow};

use super::complain;
use super::output::{Output, remark};
use crate::format::gmon::{Gmon, Numbering, decode, file_names};
use crate::gprof::UnexecutedLines;
use crate::profile::{ModuleId, Process, ProcessId, Profile};
use crate::sys::open_regular;
use crate::target::gmon_prefix::{GmonPrefixes, VARIABLE, may_be_set_by};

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

/// What `GMON_OUT_PREFIX` has taken out of gmon.out.
#[derive(Default)]
pub struct Prefixed {
    pub files: Vec<(ModuleId, PathBuf)>,
    /// The processes that have one of the files.
    pub processes: HashSet<ProcessId>,
    /// Nothing is left for gmon.out.
    pub is_all: bool,
}

/// The `wanted` modules get a file each, and the first program among them gets `path`. With `always`, the user
/// has named that, so every counted module gets a file, and some program gets `path` even if none is wanted.
/// The processes that are `apart` have files of their own.
pub fn files(
    profile: &Profile,
    path: &Path,
    always: bool,
    wanted: &HashSet<ModuleId>,
    apart: &HashSet<ProcessId>,
) -> Vec<(ModuleId, PathBuf)> {
    let processes = |is_apart: bool| {
        let all = profile.processes.iter().enumerate();
        all.filter(move |&(index, _)| apart.contains(&ProcessId::at(index)) == is_apart)
            .map(|(_, process)| process)
    };
    let modules = |is_apart| -> HashSet<&ModuleId> {
        processes(is_apart)
            .flat_map(|process| process.executables.iter().chain(&process.counted))
            .collect()
    };
    let programs = || processes(false).flat_map(|process| &process.executables).copied();
    let mut main = programs().find(|id| wanted.contains(id));
    if always && main.is_none() {
        main = programs().find(|&id| profile[id].instrumented).or(profile.program());
    }
    let main = main.filter(|_| always || is_taken(profile, path) != Some(true));
    let mut files =
        file_names(profile, main, path, |module| module.name().into(), Numbering::InOrder);
    files.retain(|(id, _)| always || wanted.contains(id));
    let (theirs, others) = (modules(true), modules(false));
    files.retain(|(id, _)| others.contains(id) || !theirs.contains(id));
    files
}

/// glibc reads the variable as a process exits, and so would follow a program that sets its own.
pub fn warn_of_own_prefix(profile: &Profile, files: &[(ModuleId, PathBuf)]) {
    let sets_it = |(id, _): &&(ModuleId, PathBuf)| may_be_set_by(profile[*id].path.as_ref());
    if let Some((id, path)) = files.iter().find(sets_it) {
        let text = format!(
            "{} may set {VARIABLE} itself, which arcprof does not follow, so its figures are in {}. \
             For a file for each process, set {VARIABLE} before the program starts.",
            profile[*id].name(),
            path.display()
        );
        remark("warning", &text);
    }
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

/// Writes `PREFIX.PID` for each process of a `wanted` program that has `GMON_OUT_PREFIX`, as glibc does.
pub fn write_by_prefix(
    profile: &Profile,
    wanted: &HashSet<ModuleId>,
    seen: &GmonPrefixes,
) -> Prefixed {
    let parents =
        profile.processes.iter().map(|process| (process.pid, process.parent_pid)).collect();
    let programs: HashSet<_> =
        profile.processes.iter().flat_map(|process| &process.executables).collect();
    let (mut share, mut files, mut is_all) = (None, Vec::new(), true);
    let (mut processes, mut failure) = (HashSet::new(), None);
    let mut unexecuted = UnexecutedLines::new(profile);
    for (index, process) in profile.processes.iter().enumerate() {
        let mut own = process.executables.iter().rev().chain(&process.counted).copied();
        let Some(program) = own.find(|id| wanted.contains(id) && programs.contains(id)) else {
            continue;
        };
        let Some(mut path) = prefix_of(process, seen, &parents) else {
            is_all = false;
            continue;
        };
        path.push(format!(".{}", process.pid));
        let gmon =
            share.get_or_insert_with(|| Gmon::by_process(profile))(ProcessId::at(index), program);
        let gmon = unexecuted.add_to(gmon, program);
        let write =
            || -> Result<()> { Output::check(path.clone().into(), VARIABLE)?.write(&gmon.bytes()) };
        match write() {
            Ok(()) => {
                files.push((program, path.into()));
                processes.insert(ProcessId::at(index));
            }
            Err(error) => _ = failure.get_or_insert(error),
        }
    }
    if let Some(error) = &failure {
        complain(
            "warning",
            &anyhow!("{error:#}\n  That process's figures are in gmon.out instead."),
        );
    }
    Prefixed { is_all: is_all && failure.is_none() && !files.is_empty(), files, processes }
}
