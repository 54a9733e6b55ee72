//! What a recording has gathered, with code still known by file and address, and its naming.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::profile::{
    self, Builder, Calls, Frame, FrameId, LocationId, Profile, Run, RunId, Stack, StackKind,
    Thread, ThreadId,
};
use crate::symbolize::{Lines, Namer};
use crate::target::files::{Code, CodeId, Files};
use crate::target::space::Place;

#[derive(Clone, Default)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub executables: Vec<CodeId>,
    /// The `-pg` modules whose calls were counted in it.
    pub counted: BTreeSet<CodeId>,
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
    /// `places` runs from the leaf outwards.
    pub fn add_sample(&mut self, thread: ThreadId, places: &[Place], kind: StackKind) {
        let push = |caller, &place| Some(FrameId::at(self.frames.insert_full((place, caller)).0));
        if let Some(leaf) = places.iter().rev().fold(None, push) {
            *self.samples.entry((thread, leaf, kind)).or_default() += 1;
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

    pub fn into_profile(self, files: &Files, lines: &mut Lines) -> Profile {
        let callees = self.arcs.keys().map(|&(_, _, callee)| (callee, true));
        let callers = self.arcs.keys().map(|&(_, caller, _)| (caller, false));
        let places =
            callees.chain(callers).chain(self.frames.iter().map(|&(place, _)| (place, false)));
        let loaded = self.processes.iter().flat_map(|it| it.executables.iter().chain(&it.counted));
        let used: IndexSet<_, FxBuildHasher> =
            loaded.copied().chain(places.clone().map(|(place, _)| place.code)).collect();
        let images: Vec<Code> = used.into_iter().map(|id| files.get(id)).collect();

        let mut tables = Builder::default();
        images.iter().for_each(|image| lines.check(image));
        let mut namers: BTreeMap<_, _> =
            images.iter().map(|code| (code.id, Namer::new(code, &mut tables))).collect();
        let mut locations = FxHashMap::<Place, LocationId>::default();
        for (place, is_callee) in places {
            if let Some(namer) = namers.get_mut(&place.code) {
                locations
                    .entry(place)
                    .or_insert_with(|| namer.locate(place.address, is_callee, lines, &mut tables));
            }
        }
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
