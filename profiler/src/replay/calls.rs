//! From the addresses in an engine's arcs to places in files.
//!
//! A call is given to a file only if no other file had its address while its counter was in use.
//!
//! Counters know only addresses. A launched agent waits while the recorder takes a *snapshot* of its
//! mappings, whenever the loader has run. Every other counter begins a new *map version* then, and notes the
//! time. A version's calls are held against the history of each address from perf's records, and where that
//! leaves doubt they go to `[unknown]`, with a gap.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::history::{Ambiguous, MapHistory};
use super::program::Program;
use super::{ArcKey, Counts, Engine, Gap, Mappings, Measurements, Model, Sliced};
use crate::elf::Glibc;
use crate::profile::{RuntimeAddr, ThreadId};
use crate::target::space::{Mapping, Place, Space};

/// A process that we did not launch may have this many distinct arcs in one profile.
const MOST_ARCS: usize = 1 << 21;

/// Where the addresses of some arcs are looked up.
struct Lookup {
    snapshot: Option<Arc<Space>>,
    /// Of each process that may have made the calls.
    histories: Vec<Arc<MapHistory>>,
    times: RangeInclusive<u64>,
}

impl Lookup {
    fn mapping(&self, address: RuntimeAddr) -> Result<Option<&Mapping>, Ambiguous> {
        let mut found = self.snapshot.as_ref().and_then(|space| space.at(address));
        for history in if found.is_some() { &[][..] } else { &self.histories } {
            match (found, history.at(address, &self.times)?) {
                (Some(one), Some(other)) if !one.is_same_code(other) => return Err(Ambiguous),
                (_, other) => found = found.or(other),
            }
        }
        Ok(found)
    }
}

impl Model {
    /// The programs of a pid that had not ended by `since`, the earliest first.
    pub(super) fn programs_since(&self, pid: u32, since: u64) -> impl Iterator<Item = &Program> {
        let former = self.state.former.get(&pid).into_iter().flatten();
        let former = former.filter(move |(until, _)| *until > since).map(|(_, program)| program);
        former.chain(self.state.processes.get(&pid).map(|process| &process.program))
    }

    /// The latest program of a pid that has had this arena.
    pub(super) fn program_with(&self, pid: u32, arena: u32) -> Option<&Program> {
        self.programs_since(pid, 0)
            .filter(|program| program.arena == Some(arena) && !program.is_unwanted)
            .last()
    }

    /// The program that made the calls, and how to name them.
    fn maker(&mut self, pid: u32, counts: &Counts) -> Option<(Program, Lookup)> {
        let now = self.state.time;
        let (since, until) = match &counts.mappings {
            Mappings::Version { since, until, .. } => (*since, *until),
            Mappings::Snapshot(space) => {
                let program = match counts.arena.filter(|_| !self.is_launched()) {
                    Some(arena) => self.program_with(pid, arena)?.clone(),
                    None => self.program(pid).clone(),
                };
                let histories = vec![Arc::clone(&program.maps)];
                return Some((
                    program,
                    Lookup { snapshot: Some(Arc::clone(space)), histories, times: now..=now },
                ));
            }
        };
        self.state.relies_on_records = true;
        let fits = |program: &&Program| counts.arena.is_none() || program.arena == counts.arena;
        let program = self.programs_since(pid, since).find(fits)?;
        // A hand-over takes the loader's probe away, so the kernel never sees this version end. But it
        // saw the loader for as long as it got calls, unless some still don't go to the agent.
        let was_handed_over = counts.arena.is_none()
            && program.patched.is_some_and(|patched| since < patched)
            && program.has_agent()
            && program.unpatched_glibcs.is_none();
        let until = until.unwrap_or(if was_handed_over { since } else { now });
        let mut histories = vec![Arc::clone(&program.maps)];
        if counts.is_pooled {
            let all = self.state.processes.keys().flat_map(|&pid| self.programs_since(pid, since));
            histories.extend(all.filter(fits).map(|program| Arc::clone(&program.maps)));
            histories.sort_by_key(Arc::as_ptr);
            histories.dedup_by_key(|history| Arc::as_ptr(history));
        }
        Some((program.clone(), Lookup { snapshot: None, histories, times: since..=until }))
    }

    /// Every counter has just been read.
    pub(super) fn on_reading(&mut self) {
        /// A reading that is no later than this is as good as on time.
        const PROMPT_NS: u64 = 5_000_000;
        let Measurements { axis, late_readings, .. } = &mut self.measurements;
        let (now, before) = (self.state.time, self.state.counted_until);
        let ends = std::iter::successors(Some(axis.end_at(before)), |&end| Some(axis.end_at(end)));
        let missed = ends.take_while(|end| end + PROMPT_NS.max(axis.slice_ns() / 100) < now);
        late_readings.retain(|&(end, _)| axis.began + axis.start_at(end) == end);
        late_readings.extend(missed.map(|end| (end, now - end)));
        self.state.counted_until = now.max(before);
    }

    pub(super) fn on_counts(&mut self, pid: u32, counts: Counts, regions: &[Place]) {
        let Some((program, lookup)) = self.maker(pid, &counts) else {
            // Otherwise it is a child from before the recording, or a pid that a process has made up.
            if self.is_launched() || self.state.has_lost_records {
                self.measurements.caveats.miss(Gap::LostRecords, []);
            }
            return;
        };
        if program.is_unwanted {
            return;
        }
        // Without perf, only the program itself is sure to be where it was.
        let is_blind = !self.settings.has_perf
            && matches!(counts.mappings, Mappings::Version { may_have_loaded: true, .. });
        let (unknown, mut gaps) = (self.nowhere("[unknown]"), Vec::new());
        let mut place = |RuntimeAddr(after_call), is_callee: bool| {
            let call = RuntimeAddr(after_call.wrapping_sub(1));
            let is_sure =
                |mapping: &&Mapping| !is_blind || program.file.as_ref() == Some(&mapping.code);
            let (place, gap) = match lookup.mapping(call).map(|found| found.filter(is_sure)) {
                Ok(Some(mapping)) => {
                    (mapping.place(call), mapping.code.is_unreadable().then_some(Gap::UnknownCode))
                }
                Ok(None) => (unknown, Some(Gap::UnknownCode)),
                Err(Ambiguous) if program.unpatched_glibcs.is_some() => {
                    (unknown, Some(Gap::SecondGlibc))
                }
                Err(Ambiguous) => (unknown, Some(Gap::AmbiguousCode)),
            };
            gaps.extend(gap.filter(|gap| is_callee && !gaps.contains(gap)));
            place
        };
        let (id, most) = (program.row, if self.is_launched() { usize::MAX } else { MOST_ARCS });
        let region = self.measurements.region(regions);
        let mut latest: Option<(u32, ThreadId)> = None;
        for arc in &counts.arcs {
            let thread = match latest {
                Some((tid, thread)) if tid == arc.tid => thread,
                Some(_) | None => self.counting_row(&program, arc.tid),
            };
            latest = Some((arc.tid, thread));
            let ends = [place(arc.caller, false), place(arc.callee, true)];
            let [caller, callee] = ends.map(|end| self.place_in(pid, &program, end));
            let key = ArcKey { thread, region, caller, callee };
            let arcs = &mut self.measurements.arcs;
            let row = &mut self.measurements.processes[id.index()];
            if row.arcs >= most && !arcs.contains_key(&key) {
                row.caveats.miss(Gap::TooManyArcs(most), []);
                continue;
            }
            let calls = arcs.entry(key).or_insert_with(|| {
                row.arcs += 1;
                Sliced::default()
            });
            calls.add(&self.measurements.axis, self.state.counted_until, arc.calls);
            row.counted.insert(callee.code);
        }
        self.measurements.has_pooled_calls |= counts.is_pooled;
        // Only a launched agent hears of a vfork.
        let misses_vfork = counts.arena.is_some()
            && !self.is_launched()
            && program.modules.iter().any(|code| code.imports(Glibc::Vfork));
        let row = &mut self.measurements.processes[id.index()];
        row.counts_for_children |= counts.is_pooled || misses_vfork;
        row.engines.insert(if counts.arena.is_some() { Engine::Inline } else { Engine::Uprobe });
        gaps.into_iter().for_each(|gap| row.caveats.miss(gap, []));
    }
}
