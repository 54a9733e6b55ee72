//! What makes a profile well formed.

use anyhow::{Context, Result, ensure};

use super::{MAX_DEPTH, MAX_SLICES, Measure, Profile, Series, ThreadId};

/// No run with a timeline, and no call, lasts this long: some 36 years.
const LONGEST_NS: u64 = 1 << 60;
const MAX_MEASURES: usize = 16;
const MAX_REGION_DEPTH: usize = 256;
/// The metrics and the fields of JSON that a measure's name would clash with.
const RESERVED_NAMES: &str = "cpu wait wall preempted calls samples seconds name schema old new notes estimated \
    functions arcs threads runs regions measures lost parts timeline window regressions";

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
pub struct Sums {
    plain: [u64; 7],
    amounts: u128,
}

impl Sums {
    /// This needs the profile's blocks. [`Sums::add`] then checks the sum.
    pub fn add_amounts(&mut self, whole: &Profile) {
        self.amounts = self.amounts.saturating_add(whole.sum_of_amounts());
    }

    pub fn add(&mut self, rows: &Profile) -> Result<()> {
        let fits = u64::try_from(self.amounts).is_ok();
        ensure!(fits, "its measures add up to more than 64 bits can hold");
        let [calls, samples, sampled, cpu, losses, waited, timed] = &mut self.plain;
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
        self.validate_measures()?;

        let mut depths = Vec::with_capacity(self.frames.len());
        for frame in &self.frames {
            let above = frame.caller.map_or(Some(&0), |caller| depths.get(caller.index()));
            let depth = above.context("a stack frame comes before its caller")? + 1;
            ensure!(depth <= MAX_DEPTH, "a stack is deeper than {MAX_DEPTH} frames");
            depths.push(depth);
        }
        let mut sums = Sums::default();
        sums.add_amounts(self);
        sums.add(self)
    }

    pub(super) fn validate_measure_names(&self) -> Result<()> {
        ensure!(self.measures.len() <= MAX_MEASURES, "it has more than {MAX_MEASURES} measures");
        let is_word = |text: &str| {
            (1..=32).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let is_reserved = |name: &str| {
            RESERVED_NAMES.split_whitespace().any(|reserved| reserved == name)
                || name.ends_with("_seconds")
                || name.ends_with("_exact")
        };
        for (index, Measure { name, unit }) in self.measures.iter().enumerate() {
            let is_sound = is_word(name) && is_word(unit) && !is_reserved(name);
            ensure!(is_sound, "a measure has a name or a unit that is not allowed");
            let is_new = self.measures[..index].iter().all(|earlier| earlier.name != *name);
            ensure!(is_new, "it has two measures that are both called {name}");
        }
        Ok(())
    }

    fn validate_measures(&self) -> Result<()> {
        self.validate_measure_names()?;
        let (amounts, coverages) = (self.amounts.iter(), self.coverages.iter());
        let measures =
            amounts.clone().map(|row| row.measure).chain(coverages.clone().map(|row| row.measure));
        in_range("measure", measures.map(|id| id.index()), self.measures.len())?;
        in_range("thread", amounts.clone().map(|row| row.thread.index()), self.threads.len())?;
        in_range("module", coverages.clone().map(|row| row.module.index()), self.modules.len())?;
        let covered = self.processes.iter().flat_map(|process| &process.coverages);
        in_range("coverage", covered.map(|id| id.index()), self.coverages.len())?;
        let instructions = self.blocks.iter().flat_map(|block| &block.locations);
        in_range("location", instructions.map(|id| id.index()), self.locations.len())?;
        let regions = amounts.map(|row| row.region).chain(self.arcs.iter().map(|arc| arc.region));
        in_range("region", regions.flatten().map(|id| id.index()), self.regions.len())?;

        ensure!(self.blocks.iter().all(|block| !block.locations.is_empty()), "a block is empty");
        for row in &self.amounts {
            let last = (self.blocks.len() as u64).checked_sub(1);
            let sum = last.and_then(|last| row.by_block.checked_sum(last));
            ensure!(
                sum.is_some() || row.by_block.0.is_empty(),
                "its amounts do not fit its blocks"
            );
        }
        for coverage in coverages {
            let is_sound = coverage.bounds.len().is_multiple_of(2) && coverage.bounds.is_sorted();
            ensure!(is_sound, "the ranges of its counted code are out of order");
        }
        let mut depths = Vec::with_capacity(self.regions.len());
        for region in &self.regions {
            let around = region.outer.map_or(Some(&0), |outer| depths.get(outer.index()));
            let depth = around.context("a region comes before the one around it")? + 1;
            ensure!(depth <= MAX_REGION_DEPTH, "regions nest deeper than {MAX_REGION_DEPTH}");
            depths.push(depth);
        }
        Ok(())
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
        self.arcs.iter().try_for_each(|arc| check(arc.thread, &arc.slices, arc.count))?;
        self.stacks
            .iter()
            .try_for_each(|stack| check(stack.thread, &stack.slices, stack.samples))?;
        self.waits
            .iter()
            .try_for_each(|wait| check(wait.thread, &wait.slices, wait.nanoseconds))?;
        (self.threads.iter().enumerate()).try_for_each(|(at, thread)| {
            check(ThreadId::at(at), &thread.paused, thread.paused_ns)
        })?;
        let timings = self.timings.iter().map(|timing| {
            u64::from(timing.slice) < slices(timing.thread).max(1)
                && timing.durations.checked_sum(LONGEST_NS).is_some()
        });
        let slow =
            self.slow_calls.iter().map(|call| call.start_ns.max(call.duration_ns) <= LONGEST_NS);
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

        let timed = (self.timings.iter().map(|timing| (timing.thread, timing.callee)))
            .chain(self.slow_calls.iter().map(|call| (call.thread, call.callee)));
        let ends = self.arcs.iter().flat_map(|arc| [arc.caller, arc.callee]);
        let ends = ends.chain(timed.clone().map(|(_, callee)| callee));
        let locations = self.frames.iter().map(|frame| frame.location).chain(ends);
        in_range("location", locations.map(|id| id.index()), self.locations.len())?;

        let sampled = stacks.map(|stack| stack.thread).chain(timed.map(|(thread, _)| thread));
        let threads = self.arcs.iter().map(|arc| arc.thread).chain(sampled);
        in_range("thread", threads.map(|id| id.index()), self.threads.len())
    }
}
