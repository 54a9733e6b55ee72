//! What makes a profile well formed.

use anyhow::{Context, Result, ensure};

use super::{MAX_DEPTH, MAX_SLICES, Profile, Series, ThreadId};

/// No run with a timeline, and no call, lasts this long: some 36 years.
const LONGEST_NS: u64 = 1 << 60;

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
pub struct Sums([u64; 7]);

impl Sums {
    pub fn add(&mut self, rows: &Profile) -> Result<()> {
        let [calls, samples, sampled, cpu, losses, waited, timed] = &mut self.0;
        let (runs, threads, stacks) = (rows.runs.iter(), rows.threads.iter(), rows.stacks.iter());
        add("calls", calls, rows.arcs.iter().map(|arc| arc.count))?;
        add("samples", samples, stacks.clone().chain(&rows.waits).map(|stack| stack.samples))?;
        add("waits", waited, rows.waits.iter().map(|wait| wait.nanoseconds))?;
        let durations = rows.timings.iter().flat_map(|timing| timing.durations.iter());
        add("timed calls", timed, durations.map(|(_, calls)| calls))?;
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
        self.validate_timeline()?;

        let mut depths = Vec::with_capacity(self.frames.len());
        for frame in &self.frames {
            let above = frame.caller.map_or(Some(&0), |caller| depths.get(caller.index()));
            let depth = above.context("a stack frame comes before its caller")? + 1;
            ensure!(depth <= MAX_DEPTH, "a stack is deeper than {MAX_DEPTH} frames");
            depths.push(depth);
        }
        Sums::default().add(self)
    }

    fn validate_timeline(&self) -> Result<()> {
        for run in self.runs.iter().filter(|run| run.slice_ns > 0) {
            ensure!(run.slices() <= MAX_SLICES, "a run has more than {MAX_SLICES} slices");
            let is_sound = run.late_readings.checked_sum(run.slices()).is_some();
            ensure!(is_sound, "its counters were read outside its run");
            let ends = run.started_unix_ns.checked_add(2 * LONGEST_NS).is_some();
            ensure!(ends && run.wall_ns.max(run.slice_ns) <= LONGEST_NS, "a run never ends");
        }
        let slices = |thread| self[self.run_of(thread)].slices();
        let check = |thread: ThreadId, series: &Series, total: u64| {
            let adds_up = match slices(thread) {
                0 => series.0.is_empty(),
                count => series.checked_sum(count - 1) == Some(total),
            };
            ensure!(adds_up, "its slices of time do not add up to its totals");
            Ok(())
        };
        self.arcs.iter().try_for_each(|it| check(it.thread, &it.slices, it.count))?;
        self.stacks.iter().try_for_each(|it| check(it.thread, &it.slices, it.samples))?;
        self.waits.iter().try_for_each(|it| check(it.thread, &it.slices, it.nanoseconds))?;
        (self.threads.iter().enumerate())
            .try_for_each(|(at, it)| check(ThreadId::at(at), &it.paused, it.paused_ns))?;
        let timings = self.timings.iter().map(|it| {
            u64::from(it.slice) < slices(it.thread).max(1)
                && it.durations.checked_sum(LONGEST_NS).is_some()
        });
        let slow = self.slow_calls.iter().map(|it| it.start_ns.max(it.duration_ns) <= LONGEST_NS);
        ensure!(timings.chain(slow).all(|is_sound| is_sound), "a timed call is outside its run");
        Ok(())
    }

    fn validate_references(&self) -> Result<()> {
        in_range("run", self.processes.iter().map(|p| p.run.index()), self.runs.len())?;
        in_range("process", self.threads.iter().map(|t| t.process.index()), self.processes.len())?;
        let stacks = self.stacks.iter().chain(&self.waits);
        in_range("frame", stacks.clone().map(|s| s.leaf.index()), self.frames.len())?;

        let loaded = self.processes.iter().flat_map(|p| p.executables.iter().chain(&p.counted));
        let modules = self.functions.iter().map(|function| &function.module).chain(loaded);
        in_range("module", modules.map(|id| id.index()), self.modules.len())?;

        let lines = self.locations.iter().flat_map(|location| &location.lines);
        in_range("source file", lines.clone().map(|line| line.source.index()), self.sources.len())?;
        let holders = self.locations.iter().map(|location| location.function);
        let functions = holders.chain(lines.map(|line| line.function));
        in_range("function", functions.map(|id| id.index()), self.functions.len())?;

        let timed = (self.timings.iter().map(|it| (it.thread, it.callee)))
            .chain(self.slow_calls.iter().map(|it| (it.thread, it.callee)));
        let ends = self.arcs.iter().flat_map(|arc| [arc.caller, arc.callee]);
        let ends = ends.chain(timed.clone().map(|(_, callee)| callee));
        let locations = self.frames.iter().map(|frame| frame.location).chain(ends);
        in_range("location", locations.map(|id| id.index()), self.locations.len())?;

        let sampled = stacks.map(|stack| stack.thread).chain(timed.map(|(thread, _)| thread));
        let threads = self.arcs.iter().map(|arc| arc.thread).chain(sampled);
        in_range("thread", threads.map(|id| id.index()), self.threads.len())
    }
}
