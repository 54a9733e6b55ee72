//! What a recording has gathered, with code still known by file and address, and its naming.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::count::Engine;
use crate::profile::{
    self, Builder, Calls, Frame, FrameId, LocationId, ProcessId, Profile, Run, RunId, Stack,
    StackKind, Thread, ThreadId,
};
use crate::symbolize::{Lines, Namer};
use crate::target::files::{Code, CodeId};
use crate::target::space::Place;

#[derive(Clone, Default)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub executables: Vec<CodeId>,
    /// The `-pg` modules whose calls were counted in it.
    pub counted: BTreeSet<CodeId>,
    /// Those that ran in it while no engine counted.
    pub missed: BTreeSet<CodeId>,
    pub engines: BTreeSet<Engine>,
    /// What a reader must know, and whether calls are missing for that reason.
    pub notes: BTreeMap<String, bool>,
    /// CPU time that none of its threads is known to have used.
    pub other_cpu_ns: u64,
    /// How many distinct arcs it has.
    pub arcs: usize,
    /// Where its program is, if someone has asked for that program.
    pub path: Option<String>,
}

#[derive(Clone, Default)]
pub struct Measurements {
    pub run: Run,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// Each with its caller, which comes earlier.
    frames: IndexSet<(Place, Option<FrameId>), FxBuildHasher>,
    samples: IndexMap<(ThreadId, FrameId, StackKind), u64, FxBuildHasher>,
    /// By thread, caller and callee.
    pub arcs: IndexMap<(ThreadId, Place, Place), u64, FxBuildHasher>,
    pub period_ns: u64,
}

impl Measurements {
    pub fn new(run: Run, period_ns: u64) -> Measurements {
        Measurements { run, period_ns, ..Measurements::default() }
    }

    /// `places` runs from the leaf outwards.
    pub fn add_sample(&mut self, thread: ThreadId, places: &[Place], kind: StackKind) {
        self.add_samples(thread, places, kind, 1);
    }

    fn add_samples(&mut self, thread: ThreadId, places: &[Place], kind: StackKind, count: u64) {
        let push = |caller, &place| Some(FrameId::at(self.frames.insert_full((place, caller)).0));
        if let Some(leaf) = places.iter().rev().fold(None, push) {
            *self.samples.entry((thread, leaf, kind)).or_default() += count;
        }
    }

    /// The time that was sampled in each thread.
    pub fn sampled_ns(&self) -> Vec<u64> {
        let mut sums: Vec<_> = self.threads.iter().map(|thread| thread.paused_ns).collect();
        for (&(thread, ..), samples) in &self.samples {
            sums[thread.index()] += samples * self.period_ns;
        }
        sums
    }

    /// Whether it has neither calls nor time, and lacks none either.
    pub fn is_idle(&self) -> bool {
        let lacks = |process: &Process| {
            !process.missed.is_empty() || process.notes.values().any(|&misses| misses)
        };
        let has_time =
            self.threads.iter().any(|thread| thread.cpu_ns > 0) || !self.samples.is_empty();
        self.arcs.is_empty() && !has_time && !self.processes.iter().any(lacks)
    }

    pub fn missed(&self) -> BTreeSet<CodeId> {
        self.processes.iter().flat_map(|process| &process.missed).copied().collect()
    }

    /// Sorts the processes into parts, and leaves out those that `part_of` gives none.
    pub fn split<K: Ord + Clone>(
        self,
        part_of: impl Fn(&Process) -> Option<K>,
    ) -> BTreeMap<K, Measurements> {
        let (mut keys, mut parts) = (BTreeMap::new(), Vec::<Measurements>::new());
        let mut place_process = |process: Process| {
            let index = *keys.entry(part_of(&process)?).or_insert(parts.len());
            parts.resize_with(keys.len(), || Measurements::new(self.run.clone(), self.period_ns));
            parts[index].processes.push(process);
            Some((index, ProcessId::at(parts[index].processes.len() - 1)))
        };
        let processes: Vec<_> = self.processes.into_iter().map(&mut place_process).collect();
        let place_thread = |thread: Thread| {
            let (index, process) = processes[thread.process.index()]?;
            parts[index].threads.push(Thread { process, ..thread });
            Some((index, ThreadId::at(parts[index].threads.len() - 1)))
        };
        let threads: Vec<_> = self.threads.into_iter().map(place_thread).collect();
        for ((thread, caller, callee), calls) in self.arcs {
            if let Some((index, thread)) = threads[thread.index()] {
                parts[index].arcs.insert((thread, caller, callee), calls);
            }
        }
        for ((thread, leaf, kind), count) in self.samples {
            if let Some((index, thread)) = threads[thread.index()] {
                let frames =
                    std::iter::successors(Some(leaf), |frame| self.frames[frame.index()].1);
                let places: Vec<_> = frames.map(|frame| self.frames[frame.index()].0).collect();
                parts[index].add_samples(thread, &places, kind, count);
            }
        }
        keys.into_iter().map(|(key, index)| (key, std::mem::take(&mut parts[index]))).collect()
    }

    /// All that it refers to, and whether each is a callee.
    pub fn places(&self) -> impl Iterator<Item = (Place, bool)> {
        let callees = self.arcs.keys().map(|&(_, _, callee)| (callee, true));
        let callers = self.arcs.keys().map(|&(_, caller, _)| (caller, false));
        callees.chain(callers).chain(self.frames.iter().map(|&(place, _)| (place, false)))
    }

    /// Every file that it refers to.
    pub fn files(&self) -> IndexSet<CodeId, FxBuildHasher> {
        let loaded = self.processes.iter().flat_map(|it| it.executables.iter().chain(&it.counted));
        loaded.copied().chain(self.places().map(|(place, _)| place.code)).collect()
    }

    /// Tells the run what is known of its processes.
    fn sum_up(&mut self) {
        let Measurements { run, processes, .. } = self;
        let engines: BTreeSet<_> = processes.iter().flat_map(|process| &process.engines).collect();
        run.engines = engines.into_iter().map(|engine| engine.name()).collect();
        run.other_cpu_ns += processes.iter().map(|process| process.other_cpu_ns).sum::<u64>();
        let notes: BTreeMap<_, _> = processes.iter().flat_map(|process| &process.notes).collect();
        run.calls_missing |= notes.values().any(|&&misses_calls| misses_calls);
        run.notes.extend(notes.into_keys().cloned());
    }

    /// Names each of its places, callees first.
    fn locate(
        &self,
        namers: &mut BTreeMap<CodeId, Namer>,
        lines: &mut Lines,
        tables: &mut Builder,
    ) -> FxHashMap<Place, LocationId> {
        const BATCH: usize = 256;
        let mut places = FxHashMap::<Place, bool>::default();
        self.places().for_each(|(place, is_callee)| *places.entry(place).or_default() |= is_callee);
        let mut places = Vec::from_iter(places);
        places.sort_unstable_by_key(|&(place, is_callee)| (!is_callee, place));
        tables.reserve(places.partition_point(|&(_, is_callee)| is_callee), places.len());
        let mut locations = FxHashMap::with_capacity_and_hasher(places.len(), FxBuildHasher);
        let by_file = places.chunk_by(|(one, _), (next, _)| one.code == next.code);
        for batch in by_file.flat_map(|places| places.chunks(BATCH)) {
            let Some(namer) = namers.get_mut(&batch[0].0.code) else { continue };
            let found = lines.at_each(namer.image, batch.iter().map(|(place, _)| place.address));
            for (&(place, is_callee), found) in batch.iter().zip(found) {
                locations.insert(place, namer.locate(place.address, is_callee, found, tables));
            }
        }
        locations
    }

    /// `images` are its [`files`](Self::files).
    pub fn into_profile(mut self, images: &[Code], lines: &mut Lines) -> Profile {
        self.sum_up();
        let mut tables = Builder::default();
        images.iter().for_each(|image| lines.check(image));
        let mut namers: BTreeMap<_, _> =
            images.iter().map(|code| (code.id, Namer::new(code, &mut tables))).collect();
        // In the order of a hash table, every lookup from here on would miss the cache.
        self.arcs.sort_unstable_by_key(|&(thread, caller, callee), _| (callee, caller, thread));
        let locations = self.locate(&mut namers, lines, &mut tables);
        // Two copies of one file are one module, so frames that differ here may be the same there.
        let mut frames: Vec<FrameId> = Vec::with_capacity(self.frames.len());
        for (place, caller) in &self.frames {
            let caller = caller.map(|caller| frames[caller.index()]);
            frames.push(tables.frame(Frame { location: locations[place], caller }));
        }

        let processes = self.processes.into_iter().map(|process| profile::Process {
            run: RunId(0),
            pid: process.pid,
            name: process.name,
            executables: process.executables.iter().map(|id| namers[id].module).collect(),
            counted: process.counted.iter().map(|id| namers[id].module).collect(),
        });
        let arcs = self.arcs.into_iter().map(|((thread, caller, callee), count)| Calls {
            thread,
            caller: locations[&caller],
            callee: locations[&callee],
            count,
        });
        let stacks = self.samples.into_iter().map(|((thread, leaf, kind), samples)| Stack {
            thread,
            leaf: frames[leaf.index()],
            kind,
            samples,
            nanoseconds: samples * self.period_ns,
        });
        tables.finish(Profile {
            runs: vec![self.run],
            processes: processes.collect(),
            threads: self.threads,
            arcs: arcs.collect(),
            stacks: stacks.collect(),
            ..Profile::default()
        })
    }
}
