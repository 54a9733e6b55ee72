//! Replays what the kernel and the engines report, in order of time, so that each sample and each
//! call meets the process as it was then.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::measurements::{Measurements, Process};
use super::unwind::Unwinder;
use crate::count::{Engine, Fact, Finding, Layout, RawArc};
use crate::profile::{ElfAddr, ProcessId, RuntimeAddr, Thread, ThreadId};
use crate::sample::{Event, Happening, Sample};
use crate::target::files::{CodeId, Files};
use crate::target::space::{Mapping, Place, Space};

/// One program's run in one process.
#[derive(Clone, Default)]
struct Incarnation {
    program: Option<CodeId>,
    /// The kernel reports no unmapping, so code stays here until other code takes its place.
    space: Arc<Space>,
    /// Every `-pg` module that it has had.
    instrumented: BTreeSet<CodeId>,
    engine: Option<Engine>,
    paused: bool,
}

struct Life {
    id: ProcessId,
    now: Incarnation,
    before_exec: Arc<Space>,
    /// Each space, and the last epoch that ended with it.
    epochs: Vec<(u32, Arc<Space>)>,
}

enum Entry {
    Kernel(Event),
    Engine(Finding),
}

impl Entry {
    fn time(&self) -> u64 {
        let (Entry::Kernel(Event { time, .. }) | Entry::Engine(Finding { time, .. })) = self;
        *time
    }
}

/// The measurements up to some moment, and what is known of their gaps.
pub struct Snapshot {
    pub measurements: Measurements,
    /// The `-pg` modules that ran in a process where no engine counted.
    pub missed: BTreeSet<CodeId>,
    pub engines: BTreeSet<Engine>,
    /// The threads whose end has not been seen.
    pub running: Vec<ThreadId>,
}

pub struct Timeline {
    files: Files,
    pending: Vec<Entry>,
    /// The latest process to have each pid, and the latest thread to have each pid and tid.
    lives: FxHashMap<u32, Life>,
    threads: FxHashMap<(u32, u32), ThreadId>,
    running: BTreeSet<ThreadId>,
    measurements: Measurements,
    missed: BTreeSet<CodeId>,
    engines: BTreeSet<Engine>,
    unwinder: Unwinder,
    places: Vec<Place>,
}

impl Incarnation {
    fn map(&mut self, mapping: &Mapping) {
        if !self.space.has(mapping) {
            Arc::make_mut(&mut self.space).insert(mapping.clone());
        }
        if mapping.code.instrumented {
            self.instrumented.insert(mapping.code.id);
        }
    }

    /// Says whether its modules' calls were counted.
    fn settle(&self, process: &mut Process, missed: &mut BTreeSet<CodeId>) {
        let verdict = if self.engine.is_some() { &mut process.counted } else { missed };
        verdict.extend(&self.instrumented);
    }
}

impl Timeline {
    pub fn new(files: &Files, measurements: Measurements) -> Timeline {
        let (pending, lives, threads, running, missed, engines, unwinder, places) =
            Default::default();
        let files = files.clone();
        Timeline {
            files,
            pending,
            lives,
            threads,
            running,
            measurements,
            missed,
            engines,
            unwinder,
            places,
        }
    }

    pub fn add(&mut self, events: Vec<Event>, findings: Vec<Finding>) {
        self.pending.extend(events.into_iter().map(Entry::Kernel));
        self.pending.extend(findings.into_iter().map(Entry::Engine));
    }

    /// Replays all that happened before `time`, which must all have been added.
    pub fn advance(&mut self, time: u64) {
        self.pending.sort_by_key(Entry::time);
        let later =
            self.pending.split_off(self.pending.partition_point(|entry| entry.time() < time));
        for entry in std::mem::replace(&mut self.pending, later) {
            match entry {
                Entry::Kernel(event) => self.on_event(event),
                Entry::Engine(finding) => self.on_finding(finding),
            }
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (mut measurements, mut missed) = (self.measurements.clone(), self.missed.clone());
        for life in self.lives.values() {
            life.now.settle(&mut measurements.processes[life.id.index()], &mut missed);
        }
        let running = self.running.iter().copied().collect();
        Snapshot { measurements, missed, engines: self.engines.clone(), running }
    }

    fn begin_process(&mut self, pid: u32, name: String, now: Incarnation) {
        let processes = &mut self.measurements.processes;
        let id = ProcessId::at(processes.len());
        processes.push(Process {
            pid,
            name,
            executables: Vec::from_iter(now.program),
            ..Process::default()
        });
        let life = Life { id, now, before_exec: Arc::default(), epochs: Vec::new() };
        if let Some(old) = self.lives.insert(pid, life) {
            old.now.settle(&mut processes[old.id.index()], &mut self.missed);
        }
        self.thread(pid, pid);
    }

    fn life(&mut self, pid: u32) -> (&mut Life, &mut Process) {
        if !self.lives.contains_key(&pid) {
            self.begin_process(pid, String::new(), Incarnation::default());
        }
        let life = self.lives.get_mut(&pid).expect("it has just been made");
        let process = &mut self.measurements.processes[life.id.index()];
        (life, process)
    }

    fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        let process = self.life(pid).0.id;
        let threads = &mut self.measurements.threads;
        if let Some(&id) =
            self.threads.get(&(pid, tid)).filter(|id| threads[id.index()].process == process)
        {
            return id;
        }
        let id = ThreadId::at(threads.len());
        let name = self.measurements.processes[process.index()].name.clone();
        threads.push(Thread { process, tid, name, cpu_ns: 0, paused_ns: 0 });
        self.threads.insert((pid, tid), id);
        self.running.extend((tid != 0).then_some(id));
        id
    }

    fn rename(&mut self, pid: u32, tid: u32, name: String) {
        let thread = self.thread(pid, tid);
        if pid == tid {
            self.life(pid).1.name.clone_from(&name);
        }
        self.measurements.threads[thread.index()].name = name;
    }

    fn exec(&mut self, pid: u32) {
        let life = self.life(pid).0;
        let (id, old) = (life.id, std::mem::take(&mut life.now));
        life.before_exec = Arc::clone(&old.space);
        old.settle(&mut self.measurements.processes[id.index()], &mut self.missed);
    }

    fn set_program(&mut self, pid: u32, program: CodeId) {
        let (life, process) = self.life(pid);
        if life.now.program.is_none() {
            life.now.program = Some(program);
            process.executables.push(program);
        }
    }

    fn on_birth(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32) {
        let parent = self.thread(parent_pid, parent_tid);
        self.threads.remove(&(pid, tid));
        if pid != parent_pid {
            let mut now = self.life(parent_pid).0.now.clone();
            // The agent is inherited. Probes are not.
            now.engine.take_if(|engine| *engine != Engine::Inline);
            self.begin_process(pid, String::new(), now);
        }
        self.rename(pid, tid, self.measurements.threads[parent.index()].name.clone());
    }

    fn on_event(&mut self, Event { pid, tid, what, .. }: Event) {
        let is_known = self.lives.contains_key(&pid);
        match what {
            Happening::Born { parent_pid, parent_tid } => {
                self.on_birth(pid, tid, parent_pid, parent_tid)
            }
            Happening::Named { name, by_exec } => {
                if by_exec {
                    self.exec(pid);
                }
                self.rename(pid, tid, name);
            }
            Happening::Mapped { addresses, offset, name, inode } => {
                let code = self.files.mapped(pid, (addresses.start, addresses.end), &name, inode);
                // An exec maps the program before any other file.
                if inode != 0 {
                    self.set_program(pid, code.id);
                }
                self.life(pid).0.now.map(&Mapping::new(addresses, offset, code));
            }
            Happening::Ended { cpu_ns } if is_known => {
                let thread = self.thread(pid, tid);
                self.measurements.threads[thread.index()].cpu_ns += cpu_ns;
                self.running.remove(&thread);
            }
            Happening::Sampled(sample) if is_known && tid as i32 > 0 => {
                self.on_sample(pid, tid, &sample)
            }
            // The program before its exec, arcprof's own threads, and the last moments of an exit.
            Happening::Ended { .. } | Happening::Sampled(_) => {}
        }
    }

    fn nowhere(&self, name: &str) -> Place {
        Place { code: self.files.nameless(name).id, address: ElfAddr(0) }
    }

    fn on_sample(&mut self, pid: u32, tid: u32, sample: &Sample) {
        let thread = self.thread(pid, tid);
        let now = &self.lives[&pid].now;
        if now.paused {
            self.measurements.threads[thread.index()].paused_ns += self.measurements.period_ns;
            return;
        }
        let mut kind = self.unwinder.unwind(sample, &now.space, &mut self.places);
        if self.places.is_empty() {
            // In the middle of an exec or an exit, there are no callers to miss.
            kind.truncated &= !sample.in_kernel;
            self.places.push(self.nowhere(if sample.in_kernel { "[kernel]" } else { "[unknown]" }));
        }
        self.measurements.add_sample(thread, &self.places, kind);
    }

    fn on_finding(&mut self, Finding { pid, fact, .. }: Finding) {
        match fact {
            Fact::Started(program) => {
                // The kernel reports nothing about a set-user-ID program, or without perf.
                let (now, program) = (&self.life(pid).0.now, program.map(|code| code.id));
                if now.engine.is_some() || now.program.is_some() && now.program != program {
                    self.exec(pid);
                }
                program.into_iter().for_each(|program| self.set_program(pid, program));
            }
            Fact::Covered { engine, name, space } => {
                let (life, process) = self.life(pid);
                space.mappings().for_each(|mapping| life.now.map(mapping));
                life.now.engine = Some(engine);
                if process.name.is_empty() {
                    self.rename(pid, pid, name);
                }
                self.engines.insert(engine);
            }
            Fact::Switched { on } => self.life(pid).0.now.paused = !on,
            Fact::EpochEnded { epoch, by_exec } => {
                let Life { now, before_exec, epochs, .. } = self.life(pid).0;
                let space = if by_exec { before_exec } else { &now.space };
                epochs.pop_if(|(_, last)| Arc::ptr_eq(last, space));
                epochs.push((epoch, Arc::clone(space)));
            }
            Fact::Calls(layout, arcs) => self.on_calls(pid, layout, arcs),
        }
    }

    fn on_calls(&mut self, pid: u32, layout: Layout, arcs: Vec<RawArc>) {
        let life = self.life(pid).0;
        let (process, latest) = (life.id, Arc::clone(&life.now.space));
        let space = match layout {
            Layout::Known(space) => space,
            Layout::Epoch(epoch) => {
                let ended = life.epochs.get(life.epochs.partition_point(|&(last, _)| last < epoch));
                Arc::clone(ended.map_or(&latest, |(_, space)| space))
            }
        };
        let unknown = self.nowhere("[unknown]");
        let place = |RuntimeAddr(after_call)| {
            let call = RuntimeAddr(after_call.wrapping_sub(1));
            space
                .at(call)
                .or_else(|| latest.at(call))
                .map_or(unknown, |mapping| mapping.place(call))
        };
        for arc in arcs {
            let key = (self.thread(pid, arc.tid), place(arc.caller), place(arc.callee));
            let calls = self.measurements.arcs.entry(key).or_default();
            *calls = calls.saturating_add(arc.calls);
            self.measurements.processes[process.index()].counted.insert(key.2.code);
        }
    }
}
