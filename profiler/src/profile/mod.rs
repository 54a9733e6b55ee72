//! The profile: measurements, and the names needed to show them without the binaries.
//!
//! Tables refer to each other by index. [`Profile::validate`] establishes what every reader relies
//! on: that indices are in range, and that no sum overflows.

mod address;
mod builder;
mod choice;
mod failure;
#[cfg(test)]
pub mod generate;
mod identity;
mod instruction;
mod measure;
mod merge;
mod retain;
mod series;
mod service;
pub mod signature;
mod text;
mod validate;

pub use address::{ElfAddr, FileOffset, RuntimeAddr};
pub use builder::Builder;
pub use choice::Choice;
pub use failure::{describe_failures, signal_name};
pub use instruction::{ElfSymbol, Flow, Instruction, SourcePlace};
pub use measure::{
    Amounts, Block, Condition, Coverage, INSTRUCTIONS, Measure, Region, TAKEN_BRANCHES,
};
pub use merge::Merger;
pub use series::Series;
pub use service::Service;
pub use text::printable;

/// The most frames that a stack may have.
pub const MAX_DEPTH: usize = 4096;
/// The most slices that a run may have.
pub const MAX_SLICES: u64 = 1024;
/// The name of the function and the module that stand in for a wait's stack where that is not known.
pub const NO_STACK: &str = "[no stack]";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub runs: Vec<Run>,
    pub modules: Vec<Module>,
    /// Paths of source files.
    pub sources: Vec<String>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    pub frames: Vec<Frame>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub arcs: Vec<Calls>,
    pub stacks: Vec<Stack>,
    /// Time off the CPU. A thread's rows add up to all its waiting, in a run that [has them](Run::has_waits).
    pub waits: Vec<Stack>,
    pub timings: Vec<Timing>,
    pub slow_calls: Vec<SlowCall>,
    /// The first is the one that reports show beside time.
    pub measures: Vec<Measure>,
    pub blocks: Vec<Block>,
    pub coverages: Vec<Coverage>,
    pub regions: Vec<Region>,
    pub amounts: Vec<Amounts>,
}

macro_rules! indices {
    ($($id:ident => $table:ident: $row:ty,)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl $id {
            pub fn at(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::ops::Index<$id> for Profile {
            type Output = $row;

            fn index(&self, id: $id) -> &$row {
                &self.$table[id.index()]
            }
        }
    )*};
}

indices! {
    RunId => runs: Run,
    ModuleId => modules: Module,
    SourceId => sources: String,
    FunctionId => functions: Function,
    LocationId => locations: Location,
    FrameId => frames: Frame,
    ProcessId => processes: Process,
    ThreadId => threads: Thread,
    MeasureId => measures: Measure,
    BlockId => blocks: Block,
    CoverageId => coverages: Coverage,
    RegionId => regions: Region,
}

/// One recording. A merged profile has several.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub command: Vec<String>,
    pub host: String,
    pub started_unix_ns: u64,
    pub wall_ns: u64,
    /// The engines that counted calls.
    pub engines: Vec<String>,
    /// Samples per CPU second, or 0 if none could be taken.
    pub frequency: u32,
    /// What took them: `perf` or `timer`. It is empty if nothing did, or if the profile does not say.
    pub sampler: String,
    /// As a shell reports it. `None` in a checkpoint.
    pub exit_status: Option<u32>,
    /// The signal that killed the command. Older profiles have only the status.
    pub signal: Option<u32>,
    /// CPU time that the kernel accounted to the run, but that no thread is known to have used.
    pub other_cpu_ns: u64,
    pub lost_samples: u64,
    pub lost_calls: u64,
    /// How often the kernel suspended sampling.
    pub throttles: u64,
    /// Some calls are missing, and `lost_calls` does not say how many.
    pub calls_missing: bool,
    /// Some amounts of its measures were lost. A note says why.
    pub amounts_missing: bool,
    /// What else decides those amounts, apart from the program and its input.
    pub conditions: Vec<Condition>,
    /// The patterns of `--region`.
    pub regions: Vec<String>,
    /// What a reader must know to trust the numbers.
    pub notes: Vec<String>,
    /// If there are any, calls were counted only for the functions that were [chosen by](Function::chosen_by) one of
    /// these patterns.
    pub chosen: Vec<String>,
    /// Those functions say so. Reading an older profile [makes that true](Profile::list_chosen_functions).
    pub lists_chosen: bool,
    /// It comes from a gmon file. Its stacks are leaves alone, so callers' times are estimates.
    pub estimated: bool,
    /// The length of its slices of time, which count from its start. Zero if it has no timeline.
    pub slice_ns: u64,
    /// By slice: how long after its start the counters were read, where that was not at once. The
    /// calls of that time are in an earlier slice.
    pub late_readings: Series,
    /// Time off the CPU was measured.
    pub has_waits: bool,
    /// The patterns of `--latency`.
    pub timed: Vec<String>,
    /// How many CPUs the machine had online, or 0 if that is not known.
    pub cpus: u32,
}

impl Run {
    /// A recording that has samples and names no sampler is from when there was only perf.
    pub fn sampler(&self) -> Option<&str> {
        match &*self.sampler {
            "" => (self.frequency != 0 && !self.estimated).then_some("perf"),
            name => Some(name),
        }
    }

    /// In nanoseconds since 1970.
    pub fn lifetime(&self) -> std::ops::Range<u64> {
        self.started_unix_ns..self.started_unix_ns.saturating_add(self.wall_ns.max(1))
    }

    /// How many slices it has. The last ends with the run, and so may be shorter than the others.
    pub fn slices(&self) -> u64 {
        if self.slice_ns == 0 { 0 } else { self.wall_ns.div_ceil(self.slice_ns).max(1) }
    }
}

/// An executable or a library. Code outside any file has a module with a name in brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
    /// It was built with `-pg`.
    pub instrumented: bool,
    /// The address that stands for callers from other modules in a gmon file.
    pub anchor: ElfAddr,
}

impl Module {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }

    /// Its build-id, in hexadecimal.
    pub fn build(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub module: ModuleId,
    pub symbol: String,
    /// The symbol, demangled.
    pub name: String,
    /// In order: the other symbols at its address. They may be functions that the linker has folded into it.
    pub aliases: Vec<Alias>,
    pub start: ElfAddr,
    pub size: u64,
    /// It calls mcount, or is counted without.
    pub instrumented: bool,
    /// In order: the [patterns](Run::chosen) for which a run with `--count` has counted it.
    pub chosen_by: Vec<String>,
    /// It stands for the copies that were inlined into other functions, and has no address.
    pub inlined: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alias {
    pub symbol: String,
    /// The symbol, demangled.
    pub name: String,
}

impl Function {
    /// Its symbol with its name, and then those of its aliases.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let aliases = self.aliases.iter().map(|alias| (&*alias.symbol, &*alias.name));
        [(&*self.symbol, &*self.name)].into_iter().chain(aliases)
    }
}

/// An instruction. That of a call is given by an address inside it, never by the return address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The function that holds the machine code.
    pub function: FunctionId,
    pub address: ElfAddr,
    /// From the innermost inlined function out to `function`. Empty without debug information.
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: FunctionId,
    pub source: SourceId,
    pub number: u32,
}

/// A node in the tree of all stacks. Its caller comes earlier in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub location: LocationId,
    pub caller: Option<FrameId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub run: RunId,
    pub pid: u32,
    pub name: String,
    /// The programs that it executed, in order.
    pub executables: Vec<ModuleId>,
    /// The `-pg` modules whose calls were counted in it.
    pub counted: Vec<ModuleId>,
    /// The code whose measures were counted in it.
    pub coverages: Vec<CoverageId>,
    /// When the recorder first saw it, or 0 if that is not known. Rows of different runs that agree
    /// in this, in the host and in the pid are one process: see [`Profile::group_by_process`].
    pub first_seen_unix_ns: u64,
    /// The recorded process that forked it, or 0 if there is none or that is not known.
    pub parent_pid: u32,
    /// Its arguments or its title, as last seen, or nothing. It can hold secrets, so no export has it.
    pub command: Vec<String>,
    /// As last seen. It is empty unless the daemon has recorded the process.
    pub cgroup: String,
}

impl Process {
    pub fn service(&self) -> Service<'_> {
        Service(&self.cgroup)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thread {
    pub process: ProcessId,
    /// Zero in the row for calls that are known only by process.
    pub tid: u32,
    pub name: String,
    /// As the kernel accounted it.
    pub cpu_ns: u64,
    /// Time sampled while `moncontrol` had profiling off.
    pub paused_ns: u64,
    /// That time by slice. Empty if the run has no timeline.
    pub paused: Series,
}

/// An arc of the call graph, in one thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    pub thread: ThreadId,
    /// The innermost region that was open. No call is in two rows.
    pub region: Option<RegionId>,
    pub caller: LocationId,
    pub callee: LocationId,
    pub count: u64,
    /// The count by slice. Empty if the run has no timeline.
    pub slices: Series,
}

/// The samples of one thread that had the same stack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    pub thread: ThreadId,
    pub leaf: FrameId,
    pub kind: StackKind,
    pub samples: u64,
    pub nanoseconds: u64,
    /// By slice: the samples of CPU time, or the nanoseconds of a wait. Empty if the run has no timeline.
    pub slices: Series,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackKind {
    /// The leaf was in a system call or a fault.
    pub system: bool,
    /// The leaf was having its call counted. The time is not the program's.
    pub overhead: bool,
    /// The outermost callers are missing.
    pub truncated: bool,
    /// In a wait: the thread could run, and had no CPU. Otherwise it was blocked.
    pub preempted: bool,
}

/// The timed calls of one function that returned in one thread and one slice. A function that was
/// timed has a row even if no call returned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timing {
    pub thread: ThreadId,
    pub callee: LocationId,
    pub slice: u32,
    /// The number of calls by their wall time, which is in nanoseconds and right to 1%.
    pub durations: Series,
}

/// One of the ten slowest calls of a timed function in one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SlowCall {
    pub thread: ThreadId,
    pub callee: LocationId,
    /// From the start of the run. Zero for a call that began before that.
    pub start_ns: u64,
    pub duration_ns: u64,
}

/// The CPU time of some of a run's threads.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub accounted_ns: u64,
    pub sampled_ns: u64,
}

impl Budget {
    /// Seconds for each nanosecond sampled. Chance can give a run more samples than it had time,
    /// and then they are all worth a little less.
    pub fn seconds_per_ns(self) -> f64 {
        1e-9 * (self.accounted_ns as f64 / self.sampled_ns as f64).min(1.0)
    }
}

impl Profile {
    pub fn run_of(&self, thread: ThreadId) -> RunId {
        self[self[thread].process].run
    }

    /// From the start of its earliest run to the end of its last.
    pub fn lifetime(&self) -> std::ops::Range<u64> {
        let lifetimes = || self.runs.iter().map(Run::lifetime);
        let start = lifetimes().map(|times| times.start).min().unwrap_or(0);
        start..lifetimes().map(|times| times.end).max().unwrap_or(0)
    }

    /// Gives these notes to every run.
    pub fn add_notes(&mut self, notes: &[String]) {
        self.runs.iter_mut().for_each(|run| run.notes.extend_from_slice(notes));
    }

    /// The last program that the first process ran, which in a launch is the command's own.
    pub fn program(&self) -> Option<ModuleId> {
        self.processes.first()?.executables.last().copied()
    }

    /// Whether the thread's stacks are leaves alone.
    pub fn is_estimated(&self, thread: ThreadId) -> bool {
        self[self.run_of(thread)].estimated
    }

    /// The locations of a stack, from its leaf outwards.
    pub fn walk(&self, leaf: FrameId) -> impl Iterator<Item = &Location> {
        std::iter::successors(Some(&self[leaf]), |frame| frame.caller.map(|id| &self[id]))
            .map(|frame| &self[frame.location])
    }

    /// Each run's budget, for the chosen threads or else for the whole of it.
    pub fn budgets(&self, chosen: Option<&[bool]>) -> Vec<Budget> {
        let is_chosen = |thread: ThreadId| chosen.is_none_or(|chosen| chosen[thread.index()]);
        let start = |run: &Run| Budget {
            accounted_ns: if chosen.is_none() { run.other_cpu_ns } else { 0 },
            sampled_ns: 0,
        };
        let mut budgets: Vec<_> = self.runs.iter().map(start).collect();
        for id in (0..self.threads.len()).map(ThreadId::at).filter(|&id| is_chosen(id)) {
            let budget = &mut budgets[self.run_of(id).index()];
            budget.accounted_ns += self[id].cpu_ns;
            budget.sampled_ns += self[id].paused_ns;
        }
        for stack in self.stacks.iter().filter(|stack| is_chosen(stack.thread)) {
            budgets[self.run_of(stack.thread).index()].sampled_ns += stack.nanoseconds;
        }
        budgets
    }
}
