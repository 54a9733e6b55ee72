//! From measurements to a profile, by giving each place its function and its lines.

use std::collections::BTreeMap;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::amounts;
use super::fileless::{self, KernelPart};
use crate::instrument::{FunctionFilter, Selected};
use crate::profile::{
    self, Builder, Calls, ElfAddr, Frame, FrameId, Function, LocationId, ModuleId, Profile, RunId,
    Series, SlowCall, Stack, Timing,
};
use crate::replay::{Measurements, Sliced, Timings};
use crate::symbolize::{Lines, Named, Namer};
use crate::target::files::{Code, CodeId};
use crate::target::space::Place;

/// Names each of its places, callees first.
fn locate(
    measurements: &Measurements,
    mut fileless: FxHashMap<Place, Named>,
    namers: &mut BTreeMap<CodeId, Namer>,
    lines: &mut Lines,
    tables: &mut Builder,
) -> FxHashMap<Place, LocationId> {
    let mut places = FxHashMap::<Place, bool>::default();
    for (place, is_callee) in measurements.places() {
        *places.entry(place).or_default() |= is_callee;
    }
    let mut places = Vec::from_iter(places);
    places.sort_unstable_by_key(|&(place, is_callee)| (!is_callee, place));
    tables.reserve(places.partition_point(|&(_, is_callee)| is_callee), places.len());
    let mut locations = FxHashMap::with_capacity_and_hasher(places.len(), FxBuildHasher);
    for (place, is_callee) in places {
        let Some(namer) = namers.get_mut(&place.code) else { continue };
        let location = match fileless.remove(&place) {
            Some(name) => namer.locate_by_name(name, tables),
            // An address means nothing without a file.
            None if namer.image.segments.is_empty() => {
                namer.locate(ElfAddr(0), is_callee, Vec::new(), tables)
            }
            None => {
                namer.locate(place.address, is_callee, lines.at(namer.image, place.address), tables)
            }
        };
        locations.insert(place, location);
    }
    locations
}

/// Tells a module's functions which patterns have chosen them, and gives an ifunc's variants the name that was
/// asked for.
fn mark_selected(profile: &mut Profile, module: ModuleId, selected: Vec<Selected>) {
    let mut by_start = FxHashMap::<_, Vec<_>>::default();
    for function in selected {
        by_start.entry(ElfAddr(function.symbol.addresses.start)).or_default().push(function);
    }
    let is_in_module = |function: &&mut Function| function.module == module && !function.inlined;
    for function in profile.functions.iter_mut().filter(is_in_module) {
        for Selected { patterns, asked_as, .. } in
            by_start.remove(&function.start).unwrap_or_default()
        {
            if let Some(name) = asked_as {
                function.name = name;
            }
            if profile.runs[0].lists_chosen {
                function.chosen_by.extend(patterns);
            }
        }
        function.chosen_by.sort();
        function.chosen_by.dedup();
    }
}

/// `images` are its [`files`](Measurements::files).
pub fn into_profile(
    mut measurements: Measurements,
    images: &[Code],
    filter: &FunctionFilter,
    kernel: Option<&KernelPart>,
    lines: &mut Lines,
) -> Profile {
    let mut tables = Builder::default();
    images.iter().for_each(|image| lines.check(image));
    let namer = |code| {
        let code: &Code = code;
        let plan = filter.plans.get(code.id);
        let counts = move |start| plan.as_ref().is_some_and(|plan| plan.counts(start));
        (
            code.id,
            Namer::counting(
                code,
                code.instrumented || filter.wants(code) || filter.times(code),
                counts,
                &mut tables,
            ),
        )
    };
    let mut namers: BTreeMap<_, _> = images.iter().map(namer).collect();
    let counts = amounts::Unnamed::of(&mut measurements, &filter.plans);
    // In the order of a hash table, every lookup from here on would miss the cache.
    measurements.arcs.sort_unstable_keys();
    let (names, notes) = fileless::names(&measurements, images, kernel);
    measurements.run.notes.extend(notes.iter().map(ToString::to_string));
    let locations = locate(&measurements, names, &mut namers, lines, &mut tables);
    let mut counts = counts.name(&measurements, images, &mut namers, lines, &mut tables);
    measurements.run.amounts_missing |= !counts.notes.is_empty();
    measurements
        .run
        .notes
        .extend(counts.notes.iter().map(ToString::to_string).chain(lines.notes()));
    let amounts = std::mem::take(&mut counts.amounts);
    // Without a row, a function that could not be counted would seem to have had no call.
    for code in images {
        let (Some(plan), Some(namer)) = (filter.plans.get(code.id), namers.get_mut(&code.id))
        else {
            continue;
        };
        for verdict in plan.verdicts.iter().filter(|verdict| verdict.refusal.is_some()) {
            namer.function_at(ElfAddr(verdict.start), false, &mut tables);
        }
    }
    // Two copies of one file are one module, so frames that differ here may be the same there.
    let mut frames: Vec<FrameId> = Vec::with_capacity(measurements.frames.len());
    for (place, caller) in &measurements.frames {
        let caller = caller.map(|caller| frames[caller.index()]);
        frames.push(tables.frame(Frame { location: locations[place], caller }));
    }

    let times =
        measurements.samples.iter().map(|(stack, samples)| measurements.time_of(stack, samples));
    let times = Vec::from_iter(times);
    let (mut run, axis) = (measurements.run, measurements.axis);
    run.slice_ns = axis.slice_ns();
    // What came in while the recording was being closed is in its last slice.
    let (slice_ns, last) = (run.slice_ns, run.slices() - 1);
    let series = |sliced: &Sliced| {
        Series::from_iter(
            sliced.iter().map(|(start, amount)| ((start / slice_ns).min(last), amount)),
        )
    };
    let late = measurements.late_readings.iter().map(|&(end, late)| (end - axis.began, late));
    let late = late.filter(|&(start, _)| start % slice_ns == 0 && start < run.wall_ns);
    run.late_readings = late.map(|(start, late)| (start / slice_ns, late)).collect();
    for (thread, paused) in &measurements.paused {
        measurements.threads[thread.index()].paused = series(paused);
    }

    let processes = measurements.processes.into_iter().map(|process| profile::Process {
        run: RunId(0),
        pid: process.pid,
        first_seen_unix_ns: process.first_seen,
        parent_pid: process.parent_pid,
        name: process.name,
        command: process.command.to_vec(),
        cgroup: process.cgroup.to_string(),
        executables: process.executables.iter().map(|id| namers[id].module).collect(),
        counted: process.counted.iter().map(|id| namers[id].module).collect(),
        coverages: process
            .counted
            .iter()
            .filter_map(|id| counts.coverages.get(id))
            .flatten()
            .copied()
            .collect(),
    });
    let arcs = measurements.arcs.into_iter().map(|(arc, calls)| Calls {
        thread: arc.thread,
        region: counts.region(arc.region),
        caller: locations[&arc.caller],
        callee: locations[&arc.callee],
        count: calls.total(),
        slices: series(&calls),
    });
    let stacks = measurements.samples.into_iter().zip(times);
    let stacks = stacks.map(|(((thread, leaf, kind), samples), nanoseconds)| Stack {
        thread,
        leaf: frames[leaf.index()],
        kind,
        samples: samples.total(),
        nanoseconds,
        slices: series(&samples),
    });
    let waits =
        measurements.waits.into_iter().map(|((thread, leaf, kind), (samples, time))| Stack {
            thread,
            leaf: frames[leaf.index()],
            kind,
            samples,
            nanoseconds: time.total(),
            slices: series(&time),
        });
    let (mut timings, mut slow_calls) = (Vec::new(), Vec::new());
    for (&(thread, function), Timings { durations, slowest }) in &measurements.timings {
        let (callee, mut by_slice) = (locations[&function], BTreeMap::<_, Vec<_>>::new());
        for (&length, calls) in durations {
            for (slice, calls) in series(calls).iter() {
                by_slice.entry(slice).or_default().push((length, calls));
            }
        }
        by_slice.extend(durations.is_empty().then(Default::default));
        timings.extend(by_slice.into_iter().map(|(slice, calls)| Timing {
            thread,
            callee,
            slice: slice as u32,
            durations: calls.into_iter().collect(),
        }));
        slow_calls.extend(slowest.iter().map(|&(duration_ns, end)| SlowCall {
            thread,
            callee,
            start_ns: end.saturating_sub(axis.began).saturating_sub(duration_ns),
            duration_ns,
        }));
    }
    let mut profile = tables.finish(Profile {
        timings,
        slow_calls,
        amounts,
        waits: waits.collect(),
        runs: vec![run],
        processes: processes.collect(),
        threads: measurements.threads,
        arcs: arcs.collect(),
        stacks: stacks.collect(),
        ..Profile::default()
    });
    for code in images {
        mark_selected(&mut profile, namers[&code.id].module, filter.selected(code));
    }
    profile
}
