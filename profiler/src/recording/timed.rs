//! What a recording must check and say of its timed functions.

use std::path::Path;

use anyhow::Result;

use crate::instrument::stubs::TimedCalls;
use crate::instrument::{FunctionFilter, Selected, TimedFunctions};
use crate::profile::ElfAddr;
use crate::replay::{Measurements, Note};
use crate::symbolize::demangle;
use crate::sys::{self, open_regular};
use crate::target::files::{Code, Files};
use crate::target::process;
use crate::target::space::Place;

/// Refuses patterns that can't match, or match too much, before a program is run for nothing.
pub fn check_program(timed: &TimedFunctions, program: &Code, files: &Files) -> Result<()> {
    if timed.patterns.is_empty() {
        return Ok(());
    }
    let mut known = process::glibc_for(program, std::process::id(), files);
    let (glibc, folder) = (known.len(), known.first().map(|libc| libc.path.clone()));
    let (mut next, mut is_whole) = (glibc, std::env::var_os("LD_PRELOAD").is_none());
    known.push(program.clone());
    while let Some(code) = known.get(next).cloned() {
        next += 1;
        is_whole &= !code.may_run_other_files();
        for name in &code.needed {
            // The system's libraries are beside libc. Finding any other is left to the loader.
            let library = folder.as_ref().and_then(|libc| {
                let path = Path::new(libc).with_file_name(name).canonicalize().ok()?;
                files.open(open_regular(&path).ok()?, path.to_string_lossy().into()).ok()
            });
            is_whole &= library.is_some();
            known.extend(library.filter(|library| !known.contains(library)));
        }
    }
    timed.check(&known)?;
    if is_whole { timed.check_matched() } else { Ok(()) }
}

/// Gives each timed function that was called a row, and says why calls may have gone untimed.
pub fn sum_up(measurements: &mut Measurements, filter: &FunctionFilter, images: &[Code]) {
    let Measurements { arcs, timings, caveats, processes, .. } = measurements;
    for code in images {
        let plan = filter.plans.get(code.id);
        for Selected { symbol: function, .. } in filter.timed.of(code).iter() {
            let start = Place { code: code.id, address: ElfAddr(function.addresses.start) };
            let is_in_function = |place: &Place| {
                place.code == code.id && function.addresses.contains(&place.address.0)
            };
            let mut untimed = 0_u64;
            for (arc, calls) in arcs.iter().filter(|(arc, _)| is_in_function(&arc.callee)) {
                timings.entry((arc.thread, start)).or_default();
                untimed = untimed.saturating_add(calls.total());
            }
            let own = timings.iter().filter(|&(&(_, function), _)| function == start);
            untimed = own.fold(untimed, |rest, (_, timing)| rest.saturating_sub(timing.calls()));
            let timer = plan
                .iter()
                .flat_map(|plan| &plan.timers)
                .find(|timer| timer.start == start.address.0);
            if untimed > 0 && timer.is_some_and(|timer| timer.timed_calls == TimedCalls::Some) {
                caveats.notes.insert(Note::PartlyTimed(demangle(&function.name)));
            }
        }
        caveats.notes.extend(super::unmeasured::notes(filter, code));
    }
    if !filter.timed.patterns.is_empty() && timings.is_empty() {
        let is_doubtful =
            processes.iter().map(|process| &process.caveats).chain([&*caveats]).any(|caveats| {
                !caveats.gaps.is_empty()
                    || caveats
                        .notes
                        .iter()
                        .any(|note| matches!(note, Note::NotTimed(_) | Note::TooManyTimed(..)))
            });
        caveats.notes.insert(if is_doubtful { Note::NothingTimed } else { Note::NothingCalled });
    }
    caveats.notes.extend(
        (filter.plans.time_any() && !sys::ticks::are_steady()).then_some(Note::UnsteadyClock),
    );
}
