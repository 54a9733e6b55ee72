//! A pretended machine, whose kernel and engines report to a model as the real ones do.
//!
//! Its two programs have one address, and so have its two plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use rustc_hash::FxBuildHasher;

use crate::elf::Image;
use crate::instrument::FunctionFilter;
use crate::instrument::abi::FAILURE_NAME;
use crate::profile::{FileOffset, RuntimeAddr};
use crate::replay::*;
use crate::sample::PerfEvent;
use crate::target::files::Files;
use crate::target::space::Space;

const NAMES: [&str; 5] = ["/a", "/b", "/red", "/blue", "/libc"];
const ADDRESSES: [u64; 5] = [1 << 20, 1 << 20, 2 << 20, 2 << 20, 3 << 20];
const FIRST_PLUGIN: usize = 2;
const LIBC: usize = 4;
/// So few that they are soon used again.
const PIDS: std::ops::Range<u32> = 1..6;
/// A record may reach the model this much later than one with a later time.
const SLACK: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call {
        plugin: bool,
        times: u64,
    },
    /// In place of the plugin that it has.
    Load(usize),
    Fork,
    Exec(usize),
    Exit,
    /// From uprobes to the agent.
    HandOver,
    /// A launched agent can no longer ask the recorder.
    Sandbox,
    Tick,
    Cut,
    BreakNextAgent,
    DeafenLoaderHook,
    LoseRecords(u32),
}

/// The calls of one interval, by pid and file.
pub struct Interval {
    pub counted: BTreeMap<(u32, usize), u64>,
    pub truth: BTreeMap<(u32, usize), u64>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Default)]
struct Task {
    program: usize,
    plugin: Option<usize>,
    has_probes: bool,
    /// The probes that it has are in the program that it runs, and not just waiting for an exec.
    is_probed: bool,
    arena: Option<u32>,
    is_agent_broken: bool,
    is_sandboxed: bool,
    is_deaf: bool,
    /// An index into the tables.
    table: Option<usize>,
}

struct Table {
    pid: u32,
    arena: Option<u32>,
    snapshot: Option<Arc<Space>>,
    times: (u64, Option<u64>),
    /// By address.
    calls: BTreeMap<u64, u64>,
}

#[derive(Clone)]
struct Machine {
    files: Files,
    codes: Vec<Code>,
    living: Arc<Mutex<BTreeSet<u32>>>,
}

impl Host for Machine {
    fn file(&self, _: u32, record: &Mmap, _: u64) -> Code {
        self.codes[record.inode as usize - 1].clone()
    }

    fn nameless(&self, name: &str) -> Code {
        self.files.nameless(name)
    }

    fn generated(&self, _: u32, _: u32, _: u64, _: Option<crate::target::perf_map::Exec>) -> Code {
        self.files.nameless("[generated]")
    }

    fn stack_readings(
        &self,
        _: u32,
        _: u64,
        _: u64,
    ) -> Vec<crate::target::stack_watch::StackReading> {
        Vec::new()
    }

    fn mappings(&self, _: u32) -> Option<crate::target::space::Space> {
        None
    }

    fn wants(&self, _: u32, _: &str) -> bool {
        true
    }

    fn has_ended(&self, pid: u32) -> bool {
        !self.living.lock().unwrap().contains(&pid)
    }
}

pub struct World {
    scope: Scope,
    machine: Machine,
    model: Model,
    inherits_probes: bool,
    shuffle: u64,
    time: u64,
    tasks: BTreeMap<u32, Task>,
    tables: Vec<Table>,
    arenas: u32,
    breaks_next_agent: bool,
    /// How many records are yet to be dropped, and whether some have been.
    losing: (u32, bool),
    kernel: Vec<Event>,
    engines: Vec<Timed>,
    truth: BTreeMap<(u32, usize), u64>,
    intervals: Vec<Interval>,
}

impl World {
    pub fn new(scope: Scope, inherits_probes: bool, shuffle: u64) -> World {
        let files = Files::default();
        let make =
            |(at, name): (usize, &&str)| files.add(Image::made_up(name, at != LIBC, at == LIBC));
        let codes = NAMES.iter().enumerate().map(make).collect();
        let machine = Machine { files, codes, living: Arc::default() };
        let settings = Settings {
            scope,
            engine: Engine::Auto,
            filter: FunctionFilter::default(),
            has_perf: true,
        };
        let model = Model::new(machine.clone(), settings, Measurements::default());

        let (time, arenas, breaks_next_agent) = (SLACK, 0, false);
        let mut world = World {
            scope,
            machine,
            model,
            inherits_probes,
            shuffle,
            time,
            tasks: Default::default(),
            tables: Default::default(),
            arenas,
            breaks_next_agent,
            losing: Default::default(),
            kernel: Default::default(),
            engines: Default::default(),
            truth: Default::default(),
            intervals: Default::default(),
        };
        let is_probed = scope == Scope::Machine;
        world
            .tasks
            .insert(1, Task { has_probes: scope != Scope::Launched, is_probed, ..Task::default() });
        if scope == Scope::Launched {
            world.exec(1, 0);
            return world;
        }
        world.describe(1);
        world.report(1, EngineEvent::Adopting(true));
        let inheritance = if inherits_probes { Inheritance::Lasting } else { Inheritance::None };
        let probe = Probe { file: world.machine.codes[LIBC].id, all: true, inheritance };
        world.report(
            1,
            EngineEvent::Probed(
                probe,
                if is_probed { Moment::WhileRunning } else { Moment::NextMapping },
            ),
        );
        if !is_probed {
            world.enter(1);
        }
        world.report(1, EngineEvent::Adopting(false));
        world
    }

    fn now(&mut self) -> u64 {
        self.time += 1;
        self.time
    }

    fn task(&mut self, pid: u32) -> &mut Task {
        self.tasks.get_mut(&pid).unwrap()
    }

    fn record(&mut self, pid: u32, what: PerfEvent) {
        let time = self.now();
        match self.losing {
            (0, _) => self.kernel.push(Event { time, pid, tid: pid, what }),
            (more, _) => self.losing = (more - 1, true),
        }
    }

    fn report(&mut self, pid: u32, event: EngineEvent) {
        let time = self.now();
        self.engines.push(Timed { time, pid, event });
    }

    fn map(&mut self, pid: u32, file: usize) {
        let (addresses, name) = (ADDRESSES[file]..ADDRESSES[file] + 4096, NAMES[file].into());
        self.record(
            pid,
            PerfEvent::Mapped(Mmap {
                device: 0,
                is_shared: false,
                addresses,
                offset: FileOffset(0),
                name,
                inode: file as u64 + 1,
            }),
        );
    }

    fn space(&self, pid: u32) -> Arc<Space> {
        let (task, mut space) = (&self.tasks[&pid], Space::default());
        for file in [task.program, LIBC].into_iter().chain(task.plugin) {
            let addresses = ADDRESSES[file]..ADDRESSES[file] + 4096;
            space.insert(Mapping::new(addresses, FileOffset(0), self.machine.codes[file].clone()));
        }
        Arc::new(space)
    }

    fn describe(&mut self, pid: u32) {
        let program = self.machine.codes[self.tasks[&pid].program].clone();
        let space = self.space(pid);
        self.report(
            pid,
            EngineEvent::Found { path: program.path.clone(), program, space, threads: Vec::new() },
        );
    }

    fn new_arena(&mut self, pid: u32) -> u32 {
        self.arenas += 1;
        let (arena, is_broken) = (self.arenas, std::mem::take(&mut self.breaks_next_agent));
        let task = self.task(pid);
        (task.arena, task.is_agent_broken) = (Some(arena), is_broken);
        arena
    }

    fn enter(&mut self, pid: u32) {
        let arena = self.new_arena(pid);
        self.report(pid, EngineEvent::Lent(arena));
        self.report(pid, EngineEvent::Patched(arena));
        let task = self.task(pid);
        // The patch has taken the loader's probe away, and only an agent that loads stands in for it.
        task.is_deaf = task.is_agent_broken;
        if task.is_agent_broken {
            let name = String::from_utf8([&FAILURE_NAME[..], &[12]].concat()).unwrap();
            self.record(pid, PerfEvent::Named { name, by_exec: false });
        } else {
            task.table = None;
        }
    }

    fn exec(&mut self, pid: u32, program: usize) {
        let (has_probes, file) = (self.task(pid).has_probes, self.machine.codes[program].clone());
        if self.scope == Scope::Launched {
            self.collect(Some(pid));
            self.report(pid, EngineEvent::WillExec(Some((file.clone(), None))));
        }
        *self.task(pid) = Task { program, has_probes, is_probed: has_probes, ..Task::default() };
        self.record(pid, PerfEvent::Named { name: NAMES[program].into(), by_exec: true });
        self.map(pid, program);
        self.map(pid, LIBC);
        if self.scope == Scope::Launched {
            let arena = self.new_arena(pid);
            self.report(pid, EngineEvent::Started(Some(file), String::new()));
            self.report(pid, EngineEvent::Mapped(self.space(pid)));
            self.report(pid, EngineEvent::Offered(arena));
            if !self.task(pid).is_agent_broken {
                self.report(WHOLE_RUN, EngineEvent::Confirmed(arena));
            }
        }
    }

    fn run_loader(&mut self, pid: u32) {
        let (time, task) = (self.now(), self.task(pid).clone());
        if self.scope == Scope::Launched && !task.is_sandboxed && !task.is_agent_broken {
            self.collect(Some(pid));
            self.report(pid, EngineEvent::Mapped(self.space(pid)));
            self.report(pid, EngineEvent::Offered(task.arena.unwrap()));
        } else if task.is_deaf {
            return;
        }
        if let Some(table) = self.task(pid).table.take() {
            self.tables[table].times.1 = Some(time);
        }
    }

    fn call(&mut self, pid: u32, file: usize, times: u64) {
        *self.truth.entry((pid, file)).or_default() += times;
        let (since, task) = (self.now(), self.task(pid).clone());
        let arena = task.arena.filter(|_| !task.is_agent_broken);
        if arena.is_some() || task.is_probed {
            let table = task.table.unwrap_or_else(|| {
                let snapshot =
                    (self.scope == Scope::Launched && !task.is_sandboxed).then(|| self.space(pid));
                self.tables.push(Table {
                    pid,
                    arena,
                    snapshot,
                    times: (since, None),
                    calls: BTreeMap::new(),
                });
                self.tables.len() - 1
            });
            self.task(pid).table = Some(table);
            *self.tables[table].calls.entry(ADDRESSES[file] + 1).or_default() += times;
        }
    }

    fn fork(&mut self, parent: u32) {
        let Some(pid) = PIDS.into_iter().find(|pid| !self.tasks.contains_key(pid)) else { return };
        let mut child = Task { table: None, ..self.task(parent).clone() };
        child.has_probes &= self.inherits_probes;
        child.is_probed &= self.inherits_probes;
        self.tasks.insert(pid, child);
        self.record(pid, PerfEvent::Born { parent_pid: parent, parent_tid: parent, arena: None });
    }

    fn collect(&mut self, only: Option<u32>) {
        for index in 0..self.tables.len() {
            let Table { pid, arena, snapshot, times: (since, until), calls } =
                &mut self.tables[index];
            if only.is_none_or(|only| only == *pid) && !calls.is_empty() {
                let arc = |(at, calls)| RawArc {
                    tid: 0,
                    caller: RuntimeAddr(at),
                    callee: RuntimeAddr(at),
                    calls,
                };
                let version =
                    Mappings::Version { since: *since, until: *until, may_have_loaded: true };
                let mappings = snapshot.clone().map_or(version, Mappings::Snapshot);
                let arcs = std::mem::take(calls).into_iter().map(arc).collect();
                let pid = *pid;
                let counts = Counts { arcs, mappings, arena: *arena, is_pooled: false };
                self.report(pid, EngineEvent::Counted(counts));
            }
        }
    }

    /// Gives the model what is older than `time` and some of the rest, in no order.
    fn replay(&mut self, time: u64) {
        let chance = |event: &Event| FxBuildHasher.hash_one((self.shuffle, event.time));
        let has_arrived = |event: &mut Event| event.time < time || chance(event) % 2 == 0;
        let mut arrived: Vec<_> = self.kernel.extract_if(.., has_arrived).collect();
        arrived.sort_by_key(chance);
        self.model.add(arrived, std::mem::take(&mut self.engines));
        for (pid, what) in self.model.advance(time, u64::MAX) {
            if what == FollowUp::Stale && self.tasks.contains_key(&pid) {
                self.describe(pid);
            }
        }
    }

    fn cut(&mut self) {
        let collected = self.now();
        self.collect(None);
        if std::mem::take(&mut self.losing.1) {
            self.report(WHOLE_RUN, EngineEvent::RecordsLost);
        }
        *self.machine.living.lock().unwrap() = self.tasks.keys().copied().collect();
        self.replay(self.time + 1);
        self.model.forget_before(collected);
        let Measurements { mut caveats, processes, threads, arcs, .. } =
            self.model.cut(self.time).measurements;
        processes.iter().for_each(|row| caveats.add(&row.caveats));
        let mut counted = BTreeMap::new();
        for (key, calls) in arcs {
            if let Some(file) =
                self.machine.codes.iter().position(|code| code.id == key.callee.code)
            {
                let pid = processes[threads[key.thread.index()].process.index()].pid;
                *counted.entry((pid, file)).or_default() += calls.total();
            }
        }
        let (truth, gaps) = (std::mem::take(&mut self.truth), caveats.gaps.into_keys().collect());
        self.intervals.push(Interval { counted, truth, gaps });
    }

    pub fn take(&mut self, actor: usize, step: Step) {
        let Some(&pid) = self.tasks.keys().cycle().nth(actor) else { return };
        let (task, is_launched) = (self.task(pid).clone(), self.scope == Scope::Launched);
        match step {
            Step::Call { plugin, times } => {
                self.call(pid, task.plugin.filter(|_| plugin).unwrap_or(task.program), times);
            }
            Step::Load(number) => {
                self.task(pid).plugin = None;
                self.run_loader(pid);
                self.task(pid).plugin = Some(FIRST_PLUGIN + number);
                self.map(pid, FIRST_PLUGIN + number);
                self.run_loader(pid);
            }
            Step::Fork => self.fork(pid),
            Step::Exec(program) => self.exec(pid, program),
            Step::Exit => {
                self.record(pid, PerfEvent::Exited);
                self.tasks.remove(&pid);
                if is_launched {
                    self.collect(Some(pid));
                }
            }
            Step::HandOver if task.is_probed && task.arena.is_none() && !task.is_deaf => {
                self.enter(pid)
            }
            Step::Sandbox if is_launched && !task.is_sandboxed => {
                let task = self.task(pid);
                (task.is_sandboxed, task.table) = (true, None);
            }
            Step::Tick => self.replay(self.time - SLACK),
            // A launched recording is never cut.
            Step::Cut if !is_launched => self.cut(),
            Step::BreakNextAgent => self.breaks_next_agent = true,
            Step::DeafenLoaderHook if !is_launched || task.is_sandboxed => {
                self.task(pid).is_deaf = true
            }
            Step::LoseRecords(count) => self.losing.0 = count,
            Step::HandOver | Step::Sandbox | Step::Cut | Step::DeafenLoaderHook => {}
        }
    }

    pub fn finish(mut self) -> Vec<Interval> {
        self.cut();
        self.intervals
    }
}
