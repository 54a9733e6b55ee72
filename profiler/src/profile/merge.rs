//! Joining profiles without loss: code is shared, and every run keeps its own threads.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::validate::Sums;
use super::*;

/// A drained merger forgets its frames past this many. One that comes again is only stored twice.
const REMEMBERED_FRAMES: usize = 100_000;

/// Joins valid profiles. Their order decides nothing but the order of the tables' rows.
#[derive(Default)]
pub struct Merger {
    code: Builder,
    /// Kept beside the functions, since a run that never counted one may not have known.
    instrumented: FxHashSet<FunctionId>,
    chosen_by: FxHashMap<FunctionId, BTreeSet<String>>,
    /// Kept beside them too, since an older profile has none.
    aliases: FxHashMap<FunctionId, BTreeSet<Alias>>,
    frames: FxHashMap<Frame, FrameId>,
    /// The frames and measurements that have not been drained.
    pending: Profile,
    drained: Drained,
}

/// How many rows of each table have been drained, and what they add up to.
#[derive(Default)]
struct Drained {
    runs: usize,
    processes: usize,
    threads: usize,
    frames: usize,
    sums: Sums,
}

/// The new ids of the rows that a profile's amounts refer to.
struct CountedCode {
    measures: Vec<MeasureId>,
    blocks: Vec<BlockId>,
    coverages: Vec<CoverageId>,
    regions: Vec<RegionId>,
}

impl Merger {
    pub fn add(&mut self, mut other: Profile) {
        self.drained.sums.add_amounts(&other);
        let (modules, locations) = self.add_code(&mut other);
        let counted = self.add_counted_code(&mut other, &modules, &locations);
        let region = |id: Option<RegionId>| id.map(|id| counted.regions[id.index()]);
        let Merger { pending: sum, drained, .. } = self;
        let mut frames = Vec::with_capacity(other.frames.len());
        for Frame { location, caller } in other.frames {
            let caller = caller.map(|caller| frames[caller.index()]);
            let frame = Frame { location: locations[location.index()], caller };
            frames.push(*self.frames.entry(frame).or_insert_with(|| {
                sum.frames.push(frame);
                FrameId::at(drained.frames + sum.frames.len() - 1)
            }));
        }

        let runs = drained.runs + sum.runs.len();
        let processes = drained.processes + sum.processes.len();
        let threads = drained.threads + sum.threads.len();
        let thread = |id: ThreadId| ThreadId::at(threads + id.index());
        let renumber = |ids: Vec<ModuleId>| ids.into_iter().map(|id| modules[id.index()]).collect();
        sum.runs.extend(other.runs);
        sum.processes.extend(other.processes.into_iter().map(|process| Process {
            run: RunId::at(runs + process.run.index()),
            executables: renumber(process.executables),
            counted: renumber(process.counted),
            coverages: process.coverages.iter().map(|id| counted.coverages[id.index()]).collect(),
            ..process
        }));
        sum.threads.extend(other.threads.into_iter().map(|thread| Thread {
            process: ProcessId::at(processes + thread.process.index()),
            ..thread
        }));
        sum.arcs.extend(other.arcs.into_iter().map(|arc| Calls {
            thread: thread(arc.thread),
            region: region(arc.region),
            caller: locations[arc.caller.index()],
            callee: locations[arc.callee.index()],
            ..arc
        }));
        for row in other.amounts {
            let by_block =
                row.iter().map(|(id, amount)| (counted.blocks[id.index()].0.into(), amount));
            sum.amounts.push(Amounts {
                thread: thread(row.thread),
                region: region(row.region),
                measure: counted.measures[row.measure.index()],
                by_block: by_block.collect(),
            });
        }
        let stack = |stack: Stack| Stack {
            thread: thread(stack.thread),
            leaf: frames[stack.leaf.index()],
            ..stack
        };
        sum.stacks.extend(other.stacks.into_iter().map(stack));
        sum.waits.extend(other.waits.into_iter().map(stack));
        sum.timings.extend(other.timings.into_iter().map(|timing| Timing {
            thread: thread(timing.thread),
            callee: locations[timing.callee.index()],
            ..timing
        }));
        sum.slow_calls.extend(other.slow_calls.into_iter().map(|call| SlowCall {
            thread: thread(call.thread),
            callee: locations[call.callee.index()],
            ..call
        }));
    }

    /// Takes a profile's code, and returns the new ids of its modules and its locations.
    fn add_code(&mut self, other: &mut Profile) -> (Vec<ModuleId>, Vec<LocationId>) {
        let code = &mut self.code;
        let modules: Vec<_> =
            other.modules.drain(..).map(|module| code.copy_of_module(module)).collect();
        let sources: Vec<_> = other.sources.drain(..).map(|path| code.source(path)).collect();
        let mut functions = Vec::with_capacity(other.functions.len());
        for mut function in other.functions.drain(..) {
            let (module, instrumented) = (modules[function.module.index()], function.instrumented);
            let chosen_by = std::mem::take(&mut function.chosen_by);
            let aliases = std::mem::take(&mut function.aliases);
            let id = code.function(Function { module, instrumented: false, ..function });
            if !chosen_by.is_empty() {
                self.chosen_by.entry(id).or_default().extend(chosen_by);
            }
            if !aliases.is_empty() {
                self.aliases.entry(id).or_default().extend(aliases);
            }
            self.instrumented.extend(instrumented.then_some(id));
            functions.push(id);
        }
        let locations = other.locations.drain(..).map(|mut location| {
            location.function = functions[location.function.index()];
            for line in &mut location.lines {
                line.function = functions[line.function.index()];
                line.source = sources[line.source.index()];
            }
            code.location(location)
        });
        (modules, locations.collect())
    }

    fn add_counted_code(
        &mut self,
        other: &mut Profile,
        modules: &[ModuleId],
        locations: &[LocationId],
    ) -> CountedCode {
        let code = &mut self.code;
        let measures =
            Vec::from_iter(other.measures.drain(..).map(|measure| code.measure(measure)));
        let mut blocks = Vec::with_capacity(other.blocks.len());
        for mut block in other.blocks.drain(..) {
            block.locations.iter_mut().for_each(|id| *id = locations[id.index()]);
            blocks.push(code.block(block));
        }
        let mut coverages = Vec::new();
        for Coverage { measure, module, bounds } in other.coverages.drain(..) {
            let (measure, module) = (measures[measure.index()], modules[module.index()]);
            coverages.push(code.coverage(Coverage { measure, module, bounds }));
        }
        let mut regions: Vec<RegionId> = Vec::new();
        for region in other.regions.drain(..) {
            let outer = region.outer.map(|id| regions[id.index()]);
            regions.push(code.region(Region { outer, ..region }));
        }
        CountedCode { measures, blocks, coverages, regions }
    }

    /// Gives up the rows that have been added so far, but for those that describe code.
    ///
    /// Such pieces and the one from [`Merger::finish`] are a profile when their tables are put end
    /// to end. Fails if its sums would overflow.
    pub fn drain(&mut self) -> Result<Profile> {
        let (piece, drained) = (std::mem::take(&mut self.pending), &mut self.drained);
        drained.sums.add(&piece)?;
        drained.runs += piece.runs.len();
        drained.processes += piece.processes.len();
        drained.threads += piece.threads.len();
        drained.frames += piece.frames.len();
        if self.frames.len() > REMEMBERED_FRAMES {
            self.frames.clear();
        }
        Ok(piece)
    }

    /// All that has not been drained. Fails if the sums would overflow.
    pub fn finish(mut self) -> Result<Profile> {
        let mut rest = self.drain()?;
        let frames = std::mem::take(&mut rest.frames);
        let mut sum = Profile { frames, ..self.code.finish(rest) };
        self.instrumented.iter().for_each(|id| sum.functions[id.index()].instrumented = true);
        for (id, patterns) in self.chosen_by {
            sum.functions[id.index()].chosen_by = patterns.into_iter().collect();
        }
        for (id, aliases) in self.aliases {
            sum.functions[id.index()].aliases = aliases.into_iter().collect();
        }
        sum.validate_measure_names()?;
        Ok(sum)
    }
}
