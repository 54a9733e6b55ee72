//! What to tell a user whose recording has counted nothing, or has truncated stacks. It goes by where
//! the time was, since the first program is often only a shell, a `make` or the front of a library.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::elf::{Glibc, Linking};
use crate::instrument::stubs::Plans;
use crate::profile::{FrameId, Profile, Stack};
use crate::replay::{Measurements, Note, Truncation};
use crate::target::files::{Code, CodeId};

/// The most files that are named.
const MOST_FILES: usize = 3;
/// A file is named if it has one part in this many of the samples.
const SHARE: u64 = 10;
/// Fewer samples may all be from a program's start.
const LEAST_SAMPLES: u64 = 5;

type Images<'a> = FxHashMap<CodeId, &'a Code>;

/// Why `--count-in` can't count anything in the processes of this program.
fn obstacle(program: &Code) -> Option<Note> {
    match program.linking {
        _ if program.is_go => Some(Note::Go(program.name().into())),
        Linking::Static if !program.has_runtime() && program.has_symbols() => {
            Some(Note::NotGlibc(program.name().into()))
        }
        Linking::Static if !program.has_runtime() => {
            Some(Note::StaticWithoutPg(program.name().into()))
        }
        Linking::Other if program.interpreter.is_some() => {
            Some(Note::NotGlibc(program.name().into()))
        }
        Linking::Static | Linking::Other | Linking::Glibc => None,
    }
}

/// The program whose processes used the most CPU time, or the first of several that are level.
fn busiest_program(measurements: &Measurements) -> Option<CodeId> {
    let mut times = IndexMap::<CodeId, u64>::new();
    for thread in &measurements.threads {
        if let Some(&program) = measurements.processes[thread.process.index()].executables.last() {
            *times.entry(program).or_default() += thread.cpu_ns;
        }
    }
    Some(times.into_iter().min_by_key(|&(_, cpu_ns)| Reverse(cpu_ns))?.0)
}

/// The innermost file of a stack that could be counted. A system call is its caller's time, and not libc's.
fn file_of(
    measurements: &Measurements,
    images: &Images,
    leaf: FrameId,
    is_system: bool,
) -> Option<CodeId> {
    let mut next = Some(leaf);
    while let Some(frame) = next {
        let (place, caller) = measurements.frames[frame.index()];
        let code = images.get(&place.code)?;
        let is_libc = code.has_runtime() && code.linking != Linking::Static;
        if Plans::concern(code) && !(is_system && is_libc) {
            return Some(code.id);
        }
        next = caller;
    }
    None
}

/// The names of the files that had the time and could be counted, the hottest first.
fn hot_files(measurements: &Measurements, images: &Images) -> Vec<String> {
    let (mut all, mut by_name) = (0, IndexMap::<&str, u64>::new());
    for (&(thread, leaf, kind), samples) in &measurements.samples {
        let process = &measurements.processes[measurements.threads[thread.index()].process.index()];
        let program = process.executables.last().and_then(|id| images.get(id));
        if program.is_some_and(|program| obstacle(program).is_none())
            && let Some(file) = file_of(measurements, images, leaf, kind.system)
        {
            all += samples.total();
            *by_name.entry(images[&file].name()).or_default() += samples.total();
        }
    }
    by_name.retain(|_, samples| *samples >= LEAST_SAMPLES.max(all / SHARE));
    by_name.sort_by_cached_key(|_, samples| Reverse(*samples));
    by_name.into_keys().take(MOST_FILES).map(String::from).collect()
}

/// For a recording in which nothing had `-pg`. `images` are the files that it refers to.
pub fn without_pg(measurements: &Measurements, images: &[Code]) -> Note {
    let images = Images::from_iter(images.iter().map(|code| (code.id, code)));
    let Some(program) = busiest_program(measurements).and_then(|id| images.get(&id)) else {
        return Note::WithoutPg(vec!["PROGRAM".into()]);
    };
    if let Some(note) = obstacle(program) {
        return note;
    }
    if program.imports(Glibc::Monstartup) {
        return Note::NopMcount(program.name().into());
    }
    let mut names = hot_files(measurements, &images);
    if names.is_empty() {
        names.push(program.name().into());
    }
    Note::WithoutPg(names)
}

/// Whether over 1% of the CPU time or of the waits is in truncated stacks, and more than a few samples.
pub fn is_much_truncated(profile: &Profile) -> bool {
    const LEAST_NS: u64 = 5_000_000;
    let is_much = |stacks: &[Stack]| {
        let (mut all, mut truncated) = (0, 0);
        for stack in stacks.iter().filter(|stack| !stack.kind.overhead) {
            all += stack.nanoseconds;
            truncated += if stack.kind.truncated { stack.nanoseconds } else { 0 };
        }
        truncated > LEAST_NS.max(all / 100)
    };
    is_much(&profile.stacks) || is_much(&profile.waits)
}

/// A note for each of the main causes of truncated stacks.
pub fn for_truncated_stacks(measurements: &Measurements, images: &[Code]) -> Vec<String> {
    let all: u64 = measurements.truncations.values().sum();
    let mut notes = Vec::new();
    for (&cause, &stacks) in &measurements.truncations {
        if stacks < all / SHARE {
            continue;
        }
        let note = match cause {
            Truncation::PastCopy => Note::CutPastCopy,
            Truncation::PastChain => Note::CutPastChain,
            Truncation::GeneratedCode => Note::CutInGeneratedCode,
            Truncation::OtherStack => Note::CutAtOtherStack,
            Truncation::NoRule(id) => match images.iter().find(|code| code.id == id) {
                Some(code) => Note::CutWithNoRule(code.name().into()),
                None => continue,
            },
        };
        notes.push(note.to_string());
    }
    notes
}
