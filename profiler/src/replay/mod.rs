//! The one model of the recorded processes, their mappings, and whether their calls are counted.
//!
//! It replays what the kernel and the engines report in order of time, so that each sample and each
//! call meets the process as it was then. Events go in, and measurements and follow-ups come out. It
//! reads no clock and touches no process.
//!
//! Each counted module in each process has a *coverage*. It is pending while a launched agent has been
//! offered an arena and has yet to mark it as mapped. It is confirmed once the agent has done that, or the
//! kernel has accepted the probes or the patch. Anything else is missed, which includes a process that no
//! engine has reported on, and carries a gap with the real error.

mod calls;
mod caveats;
mod commands;
mod engines;
mod events;
mod executions;
mod families;
mod history;
mod intervals;
mod kernel;
mod measurements;
mod pool;
mod program;
mod slices;
mod stacks;
#[cfg(test)]
mod tests;
mod timings;
mod waits;
mod words;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

pub use caveats::{Cause, Caveats, Gap, Note, Unsampled};
pub use events::*;
pub use executions::{Departure, Executed, ExecutionKey, Executions, RegionKey};
use families::Families;
pub use intervals::Outcome;
pub use measurements::{ArcKey, Measurements, ProcessRow};
use program::{Program, Seen};
use rustc_hash::{FxHashMap, FxHashSet};
pub use slices::{Axis, Sliced};
pub use timings::Timings;

use crate::instrument::FunctionFilter;
use crate::profile::{ElfAddr, ProcessId, Thread, ThreadId};
use crate::sample::{Event, Mmap};
use crate::target::files::Code;
use crate::target::perf_map::Exec;
use crate::target::space::{Mapping, Place, Space};
use crate::target::stack_watch::StackReading;
pub use crate::unwind::Truncation;
use crate::unwind::Unwinder;

/// Which processes are recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// All that we hear of.
    Launched,
    /// The processes that were found, and their descendants.
    Attached,
    /// Each program that is [wanted](Host::wants), as a process of its own.
    Machine,
}

/// What the model must ask of the machine.
pub trait Host: Send {
    /// The file that a thread has mapped at this time.
    fn file(&self, tid: u32, record: &Mmap, time: u64) -> Code;
    /// Stands for code that is in no file, such as `[kernel]`.
    fn nameless(&self, name: &str) -> Code;
    /// Stands for the code that a process generates. `tid` is one of its threads.
    fn generated(&self, pid: u32, tid: u32, first_seen: u64, exec: Option<Exec>) -> Code;
    /// Readings of a thread's stack from this address up, those from nearest this time first.
    fn stack_readings(&self, tid: u32, address: u64, time: u64) -> Vec<StackReading>;
    /// The mappings that a thread has now.
    fn mappings(&self, tid: u32) -> Option<Space>;
    /// Whether the daemon is to record this process, which runs the program at this path.
    fn wants(&self, pid: u32, path: &str) -> bool;
    fn has_ended(&self, pid: u32) -> bool;
}

pub struct Settings {
    pub scope: Scope,
    pub engine: Engine,
    pub filter: FunctionFilter,
    pub has_perf: bool,
}

#[derive(Clone, Default)]
struct Process {
    program: Program,
    /// For whenever it maps their files. They last through an exec.
    probes: Vec<Probe>,
    /// What the daemon last held it from executing.
    expected: Option<Arc<Expected>>,
    /// What it has said that it will execute, and why that will have no counter.
    announced: Option<(Code, Option<Gap>)>,
}

enum QueuedEvent {
    Kernel(Event),
    Engine(Timed),
}

impl QueuedEvent {
    fn time(&self) -> u64 {
        let (QueuedEvent::Kernel(Event { time, .. }) | QueuedEvent::Engine(Timed { time, .. })) =
            self;
        *time
    }
}

pub struct Model {
    host: Box<dyn Host>,
    settings: Settings,
    unwinder: Unwinder,
    measurements: Measurements,
    state: State,
}

#[derive(Default)]
struct State {
    queue: Vec<QueuedEvent>,
    /// The time of the event that is being replayed.
    time: u64,
    /// The calls that samples show up to this time will have been collected.
    horizon: u64,
    /// When all the counters were last read. The calls that come next are taken to be from then.
    counted_until: u64,
    /// The latest process to have each pid.
    processes: FxHashMap<u32, Process>,
    /// What each pid ran until some time, for calls that are collected after that.
    former: FxHashMap<u32, Vec<(u64, Program)>>,
    /// The names of processes that are not recorded, and have begun to execute a program.
    strangers: FxHashMap<u32, String>,
    /// The processes that had ended by the last cut.
    ended: FxHashSet<u32>,
    confirmed_arenas: FxHashSet<u32>,
    /// How many programs a launched command has executed after its first, as far as its agents know.
    execs: i64,
    has_lost_records: bool,
    /// Some calls were named by perf's records.
    relies_on_records: bool,
    families: Families,
    rereads: commands::Rereads,
    /// The latest thread to have each tid in each process.
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    running: BTreeSet<ThreadId>,
    takeovers: Vec<(ThreadId, ThreadId)>,
    /// By tid.
    waits: FxHashMap<u32, waits::OpenWait>,
    no_stack: OnceCell<Place>,
    anonymous: OnceCell<Code>,
    stack: Vec<Place>,
    follow_ups: Vec<(u32, FollowUp)>,
}

impl Model {
    pub fn new(host: impl Host + 'static, settings: Settings, measurements: Measurements) -> Model {
        let (host, unwinder) = (Box::new(host), Unwinder::new(&settings.filter));
        let state = State { rereads: commands::Rereads::new(settings.scope), ..State::default() };
        Model { host, settings, unwinder, measurements, state }
    }

    /// Has the time axis of the present measurements run from this moment.
    pub fn begin(&mut self, time: u64) {
        (self.measurements.axis, self.state.counted_until) = (Axis::from(time), time);
    }

    pub fn add(&mut self, kernel: Vec<Event>, engines: Vec<Timed>) {
        self.state.queue.extend(kernel.into_iter().map(QueuedEvent::Kernel));
        self.state.queue.extend(engines.into_iter().map(QueuedEvent::Engine));
    }

    /// Replays all that happened before `time`, which must all have been added. The calls that were
    /// made up to `horizon` must be added before the next outcome is taken.
    pub fn advance(&mut self, time: u64, horizon: u64) -> Vec<(u32, FollowUp)> {
        let queue = &mut self.state.queue;
        queue.sort_by_key(QueuedEvent::time);
        let later = queue.split_off(queue.partition_point(|entry| entry.time() < time));
        let due = std::mem::replace(queue, later);
        self.state.horizon = horizon;
        for entry in due {
            self.state.time = entry.time();
            self.measurements.axis.reach(entry.time());
            match entry {
                QueuedEvent::Kernel(event) => self.on_perf_event(event),
                QueuedEvent::Engine(Timed { pid, event, .. }) => self.on_engine_event(pid, event),
            }
        }
        std::mem::take(&mut self.state.follow_ups)
    }

    fn is_launched(&self) -> bool {
        self.settings.scope == Scope::Launched
    }

    /// What to say of a module that no engine has reported on.
    fn no_counter(&self) -> Gap {
        Gap::NoCounter(self.is_launched().then_some(self.settings.engine))
    }

    fn follow_up(&mut self, pid: u32, what: FollowUp) {
        self.state.follow_ups.push((pid, what));
    }

    /// Makes the process known, if it is not.
    fn process(&mut self, pid: u32) -> (&mut Process, &mut ProcessRow) {
        if !self.state.processes.contains_key(&pid) {
            self.begin_process(pid, Process::default());
        }
        let process = self.state.processes.get_mut(&pid).expect("it has just been made");
        let row = &mut self.measurements.processes[process.program.row.index()];
        (process, row)
    }

    fn program(&mut self, pid: u32) -> &mut Program {
        &mut self.process(pid).0.program
    }

    /// Notes a gap in the calls of the process's modules.
    fn miss(&mut self, pid: u32, gap: Gap) {
        let (process, row) = self.process(pid);
        row.caveats.miss(gap, process.program.modules.iter().map(|module| module.name()));
    }

    /// Gives the process a row of its own.
    fn begin_process(&mut self, pid: u32, mut process: Process) {
        self.end_process(pid);
        process.program.row = ProcessId::at(self.measurements.processes.len());
        let executables = process.program.file.iter().map(|code| code.id).collect();
        let row =
            ProcessRow { pid, executables, first_seen: self.state.time, ..ProcessRow::default() };
        self.measurements.processes.push(row);
        self.state.processes.insert(pid, process);
        self.state.rereads.on_new_program(pid, self.state.time);
        self.thread(pid, pid);
    }

    /// For a pid that another process has taken.
    fn end_process(&mut self, pid: u32) {
        self.state.ended.remove(&pid);
        self.state.strangers.remove(&pid);
        if let Some(old) = self.state.processes.remove(&pid) {
            let otherwise = self.no_counter();
            self.settings.settle(&old, &mut self.measurements, &otherwise);
            if let Some(map) =
                old.program.generated.as_ref().and_then(|generated| generated.perf_map.as_ref())
            {
                map.end_at(self.state.time);
            }
            self.state.former.entry(pid).or_default().push((self.state.time, old.program));
        }
    }

    fn exec(&mut self, pid: u32) {
        let Process { program, probes, expected, announced } = self.process(pid).0.clone();
        let mut next = Program::default();
        (next.row, next.is_starting, next.seen) = (program.row, true, Seen::FromExec);
        let follows_generator = program.may_generate
            || program.generated.is_some()
            || program.exec.is_some_and(|exec| exec.follows_generator);
        next.exec = Some(Exec { time: self.state.time, follows_generator });
        // perf may report nothing more of such a program.
        if let Some((file, Some(gap))) = announced {
            next.agent = Some(program::Coverage::Missed(gap));
            next.add_module(&file, &self.settings.filter);
        }
        let next = Process { program: next, probes, expected, announced: None };
        self.process(pid).0.announced = None;
        if self.settings.scope == Scope::Machine {
            let old = self.process(pid).1;
            let (parent_pid, cgroup) = (old.parent_pid, Arc::clone(&old.cgroup));
            self.begin_process(pid, next);
            let row = self.process(pid).1;
            (row.parent_pid, row.cgroup) = (parent_pid, cgroup);
        } else {
            self.end_process(pid);
            self.state.processes.insert(pid, next);
        }
        self.reset_command(pid);
        self.follow_up(pid, FollowUp::Executed { time: self.state.time });
    }

    fn set_file(&mut self, pid: u32, file: &Code, path: &str) {
        if self.program(pid).file.is_some() {
            return;
        }
        // The kernel's records have the path as the process sees it, which may be after a chroot.
        let expected =
            self.process(pid).0.expected.clone().filter(|expected| expected.program == *file);
        let path = expected.as_ref().map_or(path, |expected| &expected.path);
        // The exec gate has judged an expected program, by its user at the exec.
        let is_unwanted = self.settings.scope == Scope::Machine
            && expected.is_none()
            && !self.host.wants(pid, path);
        let (process, row) = self.process(pid);
        let program = &mut process.program;
        (program.file, program.is_unwanted, program.is_starting) =
            (Some(file.clone()), is_unwanted, false);
        row.executables.push(file.id);
        row.path = (!is_unwanted).then(|| path.into());
        if let Some(expected) = expected.as_ref().filter(|_| row.command.is_empty()) {
            row.command = Arc::clone(&expected.command);
        }
        if let Some(expected) = &expected {
            row.cgroup = Arc::clone(&expected.cgroup);
        }
        process.expected = expected;
        if self.settings.scope == Scope::Machine && !is_unwanted {
            self.follow_up(pid, FollowUp::Wanted);
        }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping) {
        let (time, filter) = (self.state.time, self.settings.filter.clone());
        let (Process { program, probes, .. }, row) = self.process(pid);
        program.map(time, mapping, probes, &filter);
        // In `ld.so ./program`, the loader maps the program. libc has an interpreter too.
        let is_last = |file: &Code| file.is_loader() && row.executables.last() == Some(&file.id);
        let code = &mapping.code;
        if program.file.as_ref().is_some_and(is_last)
            && code.interpreter.is_some()
            && !code.has_runtime()
        {
            row.executables.push(code.id);
        }
    }

    fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        let row = self.program(pid).row;
        self.thread_in(row, tid)
    }

    fn thread_in(&mut self, process: ProcessId, tid: u32) -> ThreadId {
        *self.state.threads.entry((process, tid)).or_insert_with(|| {
            let id = ThreadId::at(self.measurements.threads.len());
            let name = self.measurements.processes[process.index()].name.clone();
            self.measurements.threads.push(Thread { process, tid, name, ..Thread::default() });
            self.state.running.extend((tid != 0).then_some(id));
            id
        })
    }

    fn rename(&mut self, pid: u32, tid: u32, name: String) {
        let thread = self.thread(pid, tid);
        if pid == tid {
            self.process(pid).1.name.clone_from(&name);
        }
        self.measurements.threads[thread.index()].name = name;
    }

    fn nowhere(&self, name: &str) -> Place {
        Place { code: self.host.nameless(name).id, address: ElfAddr(0) }
    }
}
