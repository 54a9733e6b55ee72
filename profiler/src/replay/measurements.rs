//! What a recording has gathered, with code still known by file and address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::pool::Pool;
use super::slices::{Axis, Sliced};
use super::{Caveats, Engine, Executed, ExecutionKey, Gap, Note, RegionKey, Timings};
use crate::profile::{FrameId, ProcessId, RegionId, Run, StackKind, Thread, ThreadId};
use crate::target::command_line::Words;
use crate::target::files::{Code, CodeId};
use crate::target::space::Place;
use crate::unwind::Truncation;

/// This many frames take about 250 MiB.
const MOST_FRAMES: usize = 4_000_000;

/// A process as the profile will show it.
#[derive(Clone, Default)]
pub struct ProcessRow {
    pub pid: u32,
    pub name: String,
    pub command: Words,
    /// Only the daemon knows it.
    pub cgroup: Arc<str>,
    /// This stays the same from one cut to the next.
    pub first_seen: u64,
    pub parent_pid: u32,
    pub executables: Vec<CodeId>,
    /// It has had code whose calls are wanted.
    pub has_pg: bool,
    /// The `-pg` modules whose calls were counted in it.
    pub counted: BTreeSet<CodeId>,
    /// Each module here has its gap, unless its arena is confirmed.
    pub(super) pending: Vec<(u32, Gap, Code)>,
    pub engines: BTreeSet<Engine>,
    pub caveats: Caveats,
    /// CPU time that none of its threads is known to have used.
    pub other_cpu_ns: u64,
    /// Its counters may have had calls of a child's.
    pub counts_for_children: bool,
    /// How many distinct arcs it has.
    pub arcs: usize,
    /// Where its program is, if someone has asked for that program.
    pub path: Option<String>,
}

/// A place in a function that samples show to have been called.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EnteredPlace {
    pub place: Place,
    /// `None` if the call may have been counted for another process.
    pub process: Option<ProcessId>,
    /// The call may be from before the recording, unless this is where the function has it counted.
    pub must_be_counting: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArcKey {
    pub callee: Place,
    pub caller: Place,
    pub thread: ThreadId,
    pub region: Option<RegionId>,
}

/// Amounts by thread and stack.
pub type Stacks<T> = IndexMap<(ThreadId, FrameId, StackKind), T, FxBuildHasher>;

#[derive(Clone, Default)]
pub struct Measurements {
    pub run: Run,
    pub axis: Axis,
    /// For each end of a slice at which the counters were not read in time: that moment, and how late.
    pub late_readings: Vec<(u64, u64)>,
    /// The caveats that concern no one process.
    pub caveats: Caveats,
    pub processes: Vec<ProcessRow>,
    pub threads: Vec<Thread>,
    /// Each with its caller, which comes earlier.
    pub frames: IndexSet<(Place, Option<FrameId>), FxBuildHasher>,
    pub samples: Stacks<Sliced>,
    /// How much more time those stand for than their periods. Only timers, and so only launches, have any.
    pub corrections_ns: Stacks<i64>,
    /// Each with the number of its stacks, and its nanoseconds.
    pub waits: Stacks<(u64, Sliced)>,
    /// The time that was sampled while `moncontrol` had profiling off.
    pub paused: FxHashMap<ThreadId, Sliced>,
    pub arcs: IndexMap<ArcKey, Sliced, FxBuildHasher>,
    /// Only launches have these four.
    pub(super) pool: Pool,
    pub executions: IndexMap<ExecutionKey, Executed, FxBuildHasher>,
    pub regions: IndexSet<RegionKey, FxBuildHasher>,
    pub has_placed_fault: bool,
    /// By thread, and by the start of the function.
    pub timings: IndexMap<(ThreadId, Place), Timings, FxBuildHasher>,
    /// Each with a process in which it was sampled, and the number of samples.
    pub entries: FxHashMap<EnteredPlace, (ProcessId, u32)>,
    /// How often each thread was sampled while a call was being counted.
    pub counting_samples: FxHashMap<ThreadId, u32>,
    /// Some calls were given to a relative of the process that made them.
    pub has_pooled_calls: bool,
    /// How many stacks were truncated for each cause.
    pub truncations: BTreeMap<Truncation, u64>,
    pub period_ns: u64,
}

impl Measurements {
    pub fn new(run: Run, period_ns: u64) -> Measurements {
        Measurements { run, period_ns, ..Measurements::default() }
    }

    /// One of the same recording, with nothing in it.
    pub(super) fn empty(&self) -> Measurements {
        Measurements::new(Run { lost_calls: 0, ..self.run.clone() }, self.period_ns)
    }

    /// `places` runs from the leaf outwards.
    pub(super) fn stack(&mut self, places: &[Place]) -> Option<FrameId> {
        let push = |caller, &place| Some(FrameId::at(self.frames.insert_full((place, caller)).0));
        places.iter().rev().fold(None, push)
    }

    /// The same for a new sample or wait. Once the tree of frames is full, a stack that it lacks keeps only its leaf.
    pub(super) fn bounded_stack(
        &mut self,
        places: &[Place],
        kind: &mut StackKind,
    ) -> Option<FrameId> {
        self.stack_within(MOST_FRAMES, places, kind)
    }

    fn stack_within(
        &mut self,
        most: usize,
        places: &[Place],
        kind: &mut StackKind,
    ) -> Option<FrameId> {
        let find =
            |caller, &place| Some(Some(FrameId::at(self.frames.get_index_of(&(place, caller))?)));
        if self.frames.len() < most
            || places.len() < 2
            || places.iter().rev().try_fold(None, find).is_some()
        {
            return self.stack(places);
        }
        kind.truncated = true;
        self.caveats.notes.insert(Note::TooManyStacks(most));
        self.stack(&places[..1])
    }

    /// The nanoseconds that a stack's samples stand for.
    pub fn time_of(&self, stack: &(ThreadId, FrameId, StackKind), samples: &Sliced) -> u64 {
        let correction = self.corrections_ns.get(stack).copied().unwrap_or(0);
        (samples.total() * self.period_ns).saturating_add_signed(correction)
    }

    /// The time that was sampled in each thread.
    pub fn sampled_ns(&self) -> Vec<u64> {
        let mut sums: Vec<_> = self.threads.iter().map(|thread| thread.paused_ns).collect();
        for (stack @ (thread, ..), samples) in &self.samples {
            sums[thread.index()] += self.time_of(stack, samples);
        }
        sums
    }

    /// Whether it has neither calls nor time, and lacks none either.
    pub fn is_idle(&self) -> bool {
        let lacks = |process: &ProcessRow| !process.caveats.gaps.is_empty();
        !self.active_processes().contains(&true) && !self.processes.iter().any(lacks)
    }

    /// Whether each process has any calls or time.
    fn active_processes(&self) -> Vec<bool> {
        let mut active = Vec::from_iter(self.processes.iter().map(|row| row.other_cpu_ns > 0));
        let stacks = self.samples.keys().chain(self.waits.keys()).map(|&(thread, ..)| thread);
        let calls = self
            .arcs
            .keys()
            .map(|key| key.thread)
            .chain(self.timings.keys().map(|&(thread, ..)| thread));
        let measured = stacks.chain(calls).map(|id| &self.threads[id.index()]);
        for thread in measured.chain(self.threads.iter().filter(|thread| thread.cpu_ns > 0)) {
            active[thread.process.index()] = true;
        }
        active
    }

    /// Sorts the processes into parts. It leaves out those that `part_of` gives none, and those
    /// of which there is nothing to tell.
    pub fn split<K: Ord + Clone>(
        self,
        part_of: impl Fn(&ProcessRow) -> Option<K>,
    ) -> BTreeMap<K, Measurements> {
        let (mut keys, mut parts) = (BTreeMap::new(), Vec::<Measurements>::new());
        // Nobody knows whose the recording's losses are, so each part has them all.
        let blank = Measurements {
            run: self.run.clone(),
            caveats: self.caveats.clone(),
            axis: self.axis,
            late_readings: self.late_readings.clone(),
            ..self.empty()
        };
        let active = self.active_processes();
        let mut place_process = |(process, is_active): (ProcessRow, bool)| {
            if !is_active && process.caveats.gaps.is_empty() && process.caveats.notes.is_empty() {
                return None;
            }
            let index = *keys.entry(part_of(&process)?).or_insert(parts.len());
            parts.resize_with(keys.len(), || blank.clone());
            parts[index].processes.push(process);
            Some((index, ProcessId::at(parts[index].processes.len() - 1)))
        };
        let processes: Vec<_> =
            self.processes.into_iter().zip(active).map(&mut place_process).collect();
        let place_thread = |thread: Thread| {
            let (index, process) = processes[thread.process.index()]?;
            parts[index].threads.push(Thread { process, ..thread });
            Some((index, ThreadId::at(parts[index].threads.len() - 1)))
        };
        let threads: Vec<_> = self.threads.into_iter().map(place_thread).collect();
        for (arc, calls) in self.arcs {
            if let Some((index, thread)) = threads[arc.thread.index()] {
                parts[index].arcs.insert(ArcKey { thread, ..arc }, calls);
            }
        }
        for ((thread, function), timings) in self.timings {
            if let Some((index, thread)) = threads[thread.index()] {
                parts[index].timings.insert((thread, function), timings);
            }
        }
        for (thread, paused) in self.paused {
            if let Some((index, thread)) = threads[thread.index()] {
                parts[index].paused.insert(thread, paused);
            }
        }
        let place_stack = |parts: &mut [Measurements], (thread, leaf, kind): (ThreadId, _, _)| {
            let (index, thread) = threads[thread.index()]?;
            let callers = |frame: &FrameId| self.frames[frame.index()].1;
            let frames = std::iter::successors(Some(leaf), callers);
            let places: Vec<_> = frames.map(|frame| self.frames[frame.index()].0).collect();
            Some((index, (thread, parts[index].stack(&places)?, kind)))
        };
        for (key, samples) in self.samples {
            if let Some((index, key)) = place_stack(&mut parts, key) {
                parts[index].samples.insert(key, samples);
            }
        }
        for (key, waits) in self.waits {
            if let Some((index, key)) = place_stack(&mut parts, key) {
                parts[index].waits.insert(key, waits);
            }
        }
        keys.into_iter().map(|(key, index)| (key, std::mem::take(&mut parts[index]))).collect()
    }

    /// All that it refers to, and whether each is a callee.
    pub fn places(&self) -> impl Iterator<Item = (Place, bool)> {
        let callees = self.arcs.keys().map(|arc| (arc.callee, true));
        let callers = self.arcs.keys().map(|arc| (arc.caller, false));
        let timed = self.timings.keys().map(|&(_, function)| (function, false));
        callees
            .chain(callers)
            .chain(timed)
            .chain(self.frames.iter().map(|&(place, _)| (place, false)))
    }

    /// Every file that it refers to.
    pub fn files(&self) -> IndexSet<CodeId, FxBuildHasher> {
        let loaded = self
            .processes
            .iter()
            .flat_map(|process| process.executables.iter().chain(&process.counted));
        let copied = self.executions.keys().map(|key| key.file);
        loaded.copied().chain(copied).chain(self.places().map(|(place, _)| place.code)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::ElfAddr;

    #[test]
    fn once_the_frames_are_full_a_new_stack_keeps_its_leaf_and_a_known_one_its_callers() {
        let places =
            [1, 2, 3, 4].map(|address| Place { code: CodeId(0), address: ElfAddr(address) });
        let (mut all, mut kind) = (Measurements::default(), StackKind::default());
        let known = all.stack_within(3, &places[1..], &mut kind);
        assert!(all.stack_within(3, &places[1..], &mut kind) == known);
        assert!(!kind.truncated && all.caveats.notes.is_empty());

        let leaf = all.stack_within(3, &places, &mut kind).unwrap();
        assert!(all.frames[leaf.index()] == (places[0], None));
        assert!(kind.truncated && all.caveats.notes.contains(&Note::TooManyStacks(3)));
    }
}
