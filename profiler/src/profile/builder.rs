//! Making a profile whose tables hold nothing twice, from a recording or from other profiles.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::*;

/// The tables that describe code.
#[derive(Default)]
pub struct Builder {
    /// By build-id, so that ranks on other hosts share a module, or by path where there is none.
    modules: IndexMap<(Vec<u8>, String), Module>,
    sources: IndexSet<String, FxBuildHasher>,
    functions: IndexSet<Function, FxBuildHasher>,
    locations: IndexSet<Location, FxBuildHasher>,
    frames: IndexSet<Frame, FxBuildHasher>,
}

impl Builder {
    pub fn module(&mut self, module: Module) -> ModuleId {
        let path = if module.build_id.is_empty() { module.path.clone() } else { String::new() };
        let entry = self.modules.entry((module.build_id.clone(), path));
        let id = ModuleId::at(entry.index());
        entry.or_insert(module);
        id
    }

    pub fn source(&mut self, path: String) -> SourceId {
        SourceId::at(self.sources.insert_full(path).0)
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        FunctionId::at(self.functions.insert_full(function).0)
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        LocationId::at(self.locations.insert_full(location).0)
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId::at(self.frames.insert_full(frame).0)
    }

    /// Puts these tables into a profile that has the measurements.
    pub fn finish(self, measurements: Profile) -> Profile {
        Profile {
            modules: self.modules.into_values().collect(),
            sources: self.sources.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            frames: self.frames.into_iter().collect(),
            ..measurements
        }
    }
}

/// Joins valid profiles without loss: code is shared, and every run keeps its own threads.
#[derive(Default)]
pub struct Merger {
    code: Builder,
    measurements: Profile,
}

impl Merger {
    pub fn add(&mut self, other: Profile) {
        let Merger { code, measurements: sum } = self;
        let modules: Vec<_> = other.modules.into_iter().map(|m| code.module(m)).collect();
        let sources: Vec<_> = other.sources.into_iter().map(|s| code.source(s)).collect();
        let functions: Vec<_> = (other.functions.into_iter())
            .map(|f| code.function(Function { module: modules[f.module.index()], ..f }))
            .collect();
        let line = |line: Line| Line {
            function: functions[line.function.index()],
            source: sources[line.source.index()],
            ..line
        };
        let locations: Vec<_> = (other.locations.into_iter())
            .map(|Location { function, address, lines }| {
                let lines = lines.into_iter().map(line).collect();
                code.location(Location { function: functions[function.index()], address, lines })
            })
            .collect();
        let mut frames = Vec::with_capacity(other.frames.len());
        for Frame { location, caller } in other.frames {
            let caller = caller.map(|caller| frames[caller.index()]);
            frames.push(code.frame(Frame { location: locations[location.index()], caller }));
        }

        let (runs, processes, threads) = (sum.runs.len(), sum.processes.len(), sum.threads.len());
        let thread = |id: ThreadId| ThreadId::at(threads + id.index());
        let renumber = |ids: Vec<ModuleId>| ids.into_iter().map(|id| modules[id.index()]).collect();
        sum.runs.extend(other.runs);
        sum.processes.extend(other.processes.into_iter().map(|process| Process {
            run: RunId::at(runs + process.run.index()),
            executables: renumber(process.executables),
            counted: renumber(process.counted),
            ..process
        }));
        sum.threads.extend(other.threads.into_iter().map(|thread| Thread {
            process: ProcessId::at(processes + thread.process.index()),
            ..thread
        }));
        sum.arcs.extend(other.arcs.into_iter().map(|arc| Calls {
            thread: thread(arc.thread),
            caller: locations[arc.caller.index()],
            callee: locations[arc.callee.index()],
            ..arc
        }));
        sum.stacks.extend(other.stacks.into_iter().map(|stack| Stack {
            thread: thread(stack.thread),
            leaf: frames[stack.leaf.index()],
            ..stack
        }));
    }

    /// Fails if the sums would overflow.
    pub fn finish(self) -> Result<Profile> {
        let sum = self.code.finish(self.measurements);
        sum.validate()?;
        Ok(sum)
    }
}
