//! What makes a profile well formed.

use anyhow::{Context, Result, ensure};

use super::{MAX_DEPTH, Profile};

fn in_range(what: &str, mut indices: impl Iterator<Item = usize>, rows: usize) -> Result<()> {
    ensure!(indices.all(|index| index < rows), "it refers to a {what} that it does not hold");
    Ok(())
}

fn add(what: &str, sum: &mut u64, mut numbers: impl Iterator<Item = u64>) -> Result<()> {
    let checked = numbers.try_fold(*sum, u64::checked_add);
    *sum = checked.with_context(|| format!("its {what} add up to more than 64 bits can hold"))?;
    Ok(())
}

/// The sums that must not overflow, so that no part of them can.
#[derive(Default)]
pub struct Sums([u64; 5]);

impl Sums {
    pub fn add(&mut self, rows: &Profile) -> Result<()> {
        let [calls, samples, sampled, cpu, losses] = &mut self.0;
        let (runs, threads, stacks) = (rows.runs.iter(), rows.threads.iter(), rows.stacks.iter());
        add("calls", calls, rows.arcs.iter().map(|arc| arc.count))?;
        add("samples", samples, stacks.clone().map(|stack| stack.samples))?;
        let paused = threads.clone().map(|thread| thread.paused_ns);
        add("sampled times", sampled, stacks.map(|stack| stack.nanoseconds).chain(paused))?;
        let other = runs.clone().map(|run| run.other_cpu_ns);
        add("CPU times", cpu, threads.map(|thread| thread.cpu_ns).chain(other))?;
        add(
            "losses",
            losses,
            runs.flat_map(|run| [run.lost_calls, run.lost_samples, run.throttles]),
        )
    }
}

impl Profile {
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.runs.is_empty(), "it holds no run");
        self.validate_references()?;

        let mut depths = Vec::with_capacity(self.frames.len());
        for frame in &self.frames {
            let above = frame.caller.map_or(Some(&0), |caller| depths.get(caller.index()));
            let depth = above.context("a stack frame comes before its caller")? + 1;
            ensure!(depth <= MAX_DEPTH, "a stack is deeper than {MAX_DEPTH} frames");
            depths.push(depth);
        }
        Sums::default().add(self)
    }

    fn validate_references(&self) -> Result<()> {
        in_range("run", self.processes.iter().map(|p| p.run.index()), self.runs.len())?;
        in_range("process", self.threads.iter().map(|t| t.process.index()), self.processes.len())?;
        in_range("frame", self.stacks.iter().map(|s| s.leaf.index()), self.frames.len())?;

        let loaded = self.processes.iter().flat_map(|p| p.executables.iter().chain(&p.counted));
        let modules = self.functions.iter().map(|function| &function.module).chain(loaded);
        in_range("module", modules.map(|id| id.index()), self.modules.len())?;

        let lines = self.locations.iter().flat_map(|location| &location.lines);
        in_range("source file", lines.clone().map(|line| line.source.index()), self.sources.len())?;
        let holders = self.locations.iter().map(|location| location.function);
        let functions = holders.chain(lines.map(|line| line.function));
        in_range("function", functions.map(|id| id.index()), self.functions.len())?;

        let ends = self.arcs.iter().flat_map(|arc| [arc.caller, arc.callee]);
        let locations = self.frames.iter().map(|frame| frame.location).chain(ends);
        in_range("location", locations.map(|id| id.index()), self.locations.len())?;

        let sampled = self.stacks.iter().map(|stack| stack.thread);
        let threads = self.arcs.iter().map(|arc| arc.thread).chain(sampled);
        in_range("thread", threads.map(|id| id.index()), self.threads.len())
    }
}
