//! Replays what the kernel and the engines report, in order of time, so that each sample and each
//! call meets the process as it was then.

mod families;
mod findings;
mod kernel;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use families::Families;
use rustc_hash::FxHashMap;

use super::life::Life;
use super::measurements::{Measurements, Process};
use super::unwind::Unwinder;
use crate::count::{Finding, FollowUp};
use crate::profile::{ElfAddr, ProcessId, Thread, ThreadId};
use crate::sample::Event;
use crate::target::files::{CodeId, Files};
use crate::target::space::Place;

/// Whether the process, which runs the program at this path, is to be recorded. `None` if that
/// depends on the process, and it has ended.
pub type Wish = Arc<dyn Fn(u32, &str) -> Option<bool> + Send + Sync>;

/// Which processes are recorded.
#[derive(Clone)]
pub enum Scope {
    /// All that we hear of.
    Launched,
    /// Those that were found, and their descendants.
    Attached,
    /// Each program that is wished for, as a process of its own.
    Machine(Wish),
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

/// The measurements up to some moment.
pub struct Snapshot {
    pub measurements: Measurements,
    /// The threads whose end has not been seen.
    pub running: Vec<ThreadId>,
    /// The latest process to have each pid, if it is wanted.
    pub latest: Vec<ProcessId>,
    /// Each thread that has executed a program, and the main thread whose id it took by that.
    pub successions: Vec<(ThreadId, ThreadId)>,
}

pub struct Timeline {
    files: Files,
    scope: Scope,
    pending: Vec<Entry>,
    /// That of the entry that is being replayed.
    time: u64,
    /// The latest process to have each pid.
    lives: FxHashMap<u32, Life>,
    /// What each pid stood for until some time, for calls that are harvested after that.
    former: FxHashMap<u32, Vec<(u64, Life)>>,
    /// Processes that are not recorded, and have executed a program that is not known yet.
    strangers: FxHashMap<u32, String>,
    /// The processes that had ended by the last cut.
    ended: HashSet<u32>,
    families: Families,
    /// The latest thread to have each tid in each process.
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    running: BTreeSet<ThreadId>,
    successions: Vec<(ThreadId, ThreadId)>,
    measurements: Measurements,
    unwinder: Unwinder,
    places: Vec<Place>,
    sightings: Vec<(u32, FollowUp)>,
}

impl Timeline {
    pub fn new(files: &Files, scope: Scope, measurements: Measurements) -> Timeline {
        let (pending, lives, former, strangers, ended) = Default::default();
        let (threads, running, unwinder, places, sightings) = Default::default();
        let (files, time) = (files.clone(), 0);
        Timeline {
            files,
            scope,
            pending,
            time,
            lives,
            former,
            strangers,
            ended,
            families: Families::default(),
            threads,
            running,
            successions: Vec::new(),
            measurements,
            unwinder,
            places,
            sightings,
        }
    }

    pub fn add(&mut self, events: Vec<Event>, findings: Vec<Finding>) {
        self.pending.extend(events.into_iter().map(Entry::Kernel));
        self.pending.extend(findings.into_iter().map(Entry::Engine));
    }

    /// Replays all that happened before `time`, which must all have been added.
    pub fn advance(&mut self, time: u64) -> Vec<(u32, FollowUp)> {
        self.pending.sort_by_key(Entry::time);
        let later =
            self.pending.split_off(self.pending.partition_point(|entry| entry.time() < time));
        for entry in std::mem::replace(&mut self.pending, later) {
            self.time = entry.time();
            match entry {
                Entry::Kernel(event) => self.on_event(event),
                Entry::Engine(finding) => self.on_finding(finding),
            }
        }
        std::mem::take(&mut self.sightings)
    }

    fn snapshot_of(&self, mut measurements: Measurements) -> Snapshot {
        let lives = self.lives.values().filter(|life| !life.now.unwanted);
        for life in lives.clone() {
            life.now.settle(&mut measurements.processes[life.id.index()]);
        }
        let running = self.running.iter().copied().collect();
        let latest = lives.map(|life| life.id).collect();
        Snapshot { measurements, running, latest, successions: self.successions.clone() }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_of(self.measurements.clone())
    }

    /// Takes the measurements, and goes on with none. All calls made before `harvested` must have
    /// been replayed, and `has_ended` says which pids are free now.
    pub fn cut(&mut self, harvested: u64, has_ended: impl Fn(u32) -> bool) -> Snapshot {
        let next = Measurements::new(self.measurements.run.clone(), self.measurements.period_ns);
        let old = std::mem::replace(&mut self.measurements, next);
        let snapshot = self.snapshot_of(old);
        let old = &snapshot.measurements;

        // An ended process stays for one more cut, in which its last calls may come.
        self.lives.retain(|pid, _| !self.ended.contains(pid));
        self.families.retain(|pid| self.lives.contains_key(&pid));
        self.ended = self.lives.keys().copied().filter(|&pid| has_ended(pid)).collect();
        self.former.retain(|_, lives| {
            lives.retain(|&(until, _)| until >= harvested);
            !lives.is_empty()
        });
        let former = self.former.values_mut().flatten().map(|(_, life)| life);
        let (mut ids, processes) = (FxHashMap::default(), &mut self.measurements.processes);
        for life in self.lives.values_mut().chain(former) {
            let Process { pid, name, path, .. } = old.processes[life.id.index()].clone();
            let executables = Vec::from_iter(life.now.program);
            life.id = *ids.entry(life.id).or_insert_with(|| {
                processes.push(Process { pid, name, executables, path, ..Process::default() });
                ProcessId::at(processes.len() - 1)
            });
        }
        self.ended
            .iter()
            .for_each(|pid| self.lives.get_mut(pid).into_iter().for_each(Life::retire));
        (self.threads, self.running, self.successions, self.unwinder) = Default::default();
        for Thread { process, tid, name, .. } in
            snapshot.running.iter().map(|id| &old.threads[id.index()])
        {
            if let Some(&process) = ids.get(process) {
                let thread = self.thread_in(process, *tid);
                self.measurements.threads[thread.index()].name.clone_from(name);
            }
        }
        snapshot
    }

    /// The files that it knows by their ids alone, just after a cut.
    pub fn files(&self) -> impl Iterator<Item = CodeId> {
        let former = self.former.values().flatten().map(|(_, life)| life);
        self.lives.values().chain(former).flat_map(Life::files)
    }

    fn is_launched(&self) -> bool {
        matches!(self.scope, Scope::Launched)
    }

    fn sight(&mut self, pid: u32, sighting: FollowUp) {
        self.sightings.push((pid, sighting));
    }

    /// Keeps the process as it is now, for calls that it has made and that come later.
    fn remember(&mut self, pid: u32) {
        if let Some(life) = self.lives.get(&pid).filter(|_| !self.is_launched()) {
            self.former.entry(pid).or_default().push((self.time, life.clone()));
        }
    }

    fn end_process(&mut self, pid: u32) {
        self.remember(pid);
        self.ended.remove(&pid);
        self.strangers.remove(&pid);
        if let Some(old) = self.lives.remove(&pid) {
            old.now.settle(&mut self.measurements.processes[old.id.index()]);
        }
    }

    fn begin_process(&mut self, pid: u32, make: impl FnOnce(ProcessId) -> Life) {
        self.end_process(pid);
        let life = make(ProcessId::at(self.measurements.processes.len()));
        let executables = Vec::from_iter(life.now.program);
        self.measurements.processes.push(Process { pid, executables, ..Process::default() });
        self.lives.insert(pid, life);
        self.thread(pid, pid);
    }

    fn life(&mut self, pid: u32) -> (&mut Life, &mut Process) {
        if !self.lives.contains_key(&pid) {
            self.begin_process(pid, Life::new);
        }
        let life = self.lives.get_mut(&pid).expect("it has just been made");
        let process = &mut self.measurements.processes[life.id.index()];
        (life, process)
    }

    fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        let process = self.life(pid).0.id;
        self.thread_in(process, tid)
    }

    fn thread_in(&mut self, process: ProcessId, tid: u32) -> ThreadId {
        *self.threads.entry((process, tid)).or_insert_with(|| {
            let id = ThreadId::at(self.measurements.threads.len());
            let name = self.measurements.processes[process.index()].name.clone();
            self.measurements.threads.push(Thread { process, tid, name, cpu_ns: 0, paused_ns: 0 });
            self.running.extend((tid != 0).then_some(id));
            id
        })
    }

    fn rename(&mut self, pid: u32, tid: u32, name: String) {
        let thread = self.thread(pid, tid);
        if pid == tid {
            self.life(pid).1.name.clone_from(&name);
        }
        self.measurements.threads[thread.index()].name = name;
    }

    /// For an exec, which leaves one thread. If the main one has ended, another now has its id.
    fn succeed(&mut self, pid: u32) {
        let (main, threads) = (self.thread(pid, pid), &self.measurements.threads);
        if self.running.insert(main) {
            let is_sibling = |id: &ThreadId| {
                *id != main && threads[id.index()].process == threads[main.index()].process
            };
            self.successions
                .extend(self.running.extract_if(.., is_sibling).map(|heir| (heir, main)));
        }
    }

    fn exec(&mut self, pid: u32) {
        if let Scope::Machine(_) = self.scope {
            let Life { probes, expected, .. } = self.life(pid).0.clone();
            self.begin_process(pid, |id| Life { probes, expected, ..Life::new(id) });
        } else {
            self.remember(pid);
            let (life, process) = self.life(pid);
            let old = std::mem::take(&mut life.now);
            life.before_exec = Arc::clone(&old.space);
            old.settle(process);
        }
        self.life(pid).0.now.is_starting = true;
        self.sight(pid, FollowUp::Executed { time: self.time });
    }

    fn set_program(&mut self, pid: u32, program: CodeId, path: &str) {
        if self.life(pid).0.now.program.is_some() {
            return;
        }
        // The kernel's records have the path as the process sees it, which may be after a chroot.
        let expected = self.life(pid).0.expected.clone().filter(|it| it.program.id == program);
        let path = expected.as_ref().map_or(path, |expected| &expected.path);
        // The gate has judged an expected one, by its user at the exec.
        let is_unwanted = expected.is_none()
            && matches!(&self.scope, Scope::Machine(wish) if wish(pid, path) != Some(true));
        let (life, process) = self.life(pid);
        (life.now.program, life.now.unwanted) = (Some(program), is_unwanted);
        (life.now.is_starting, life.expected) = (false, expected.clone());
        process.executables.push(program);
        process.path = (!is_unwanted).then(|| path.into());
    }

    fn nowhere(&self, name: &str) -> Place {
        Place { code: self.files.nameless(name).id, address: ElfAddr(0) }
    }
}
