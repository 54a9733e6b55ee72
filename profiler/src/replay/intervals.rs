//! Taking the measurements out of the model, with its verdict on each process.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::program::Seen;
use super::{Engine, Gap, Measurements, Model, Process, ProcessRow, Settings};
use crate::profile::{ProcessId, Thread, ThreadId};
use crate::unwind::Unwinder;

/// The measurements up to some moment.
pub struct Outcome {
    pub measurements: Measurements,
    /// The threads whose end has not been seen.
    pub running: Vec<ThreadId>,
    /// The latest process to have each pid, if it is wanted.
    pub latest: Vec<ProcessId>,
    /// Each thread that has called exec, and the main thread whose tid it took over by that.
    pub takeovers: Vec<(ThreadId, ThreadId)>,
}

impl Settings {
    /// Enters the verdict on a process's present program into its row.
    pub(super) fn settle(
        &self,
        process: &Process,
        measurements: &mut Measurements,
        otherwise: &Gap,
    ) {
        let Process { program, announced, .. } = process;
        let row = &mut measurements.processes[program.row.index()];
        row.has_pg |= !program.modules.is_empty() && !program.is_unwanted;
        if self.engine != Engine::None && !program.is_unwanted {
            program.settle(row, otherwise);
            // Neither perf nor an engine has reported the exec.
            if let Some((code, gap)) =
                announced.as_ref().filter(|(code, _)| self.filter.wants(code))
            {
                row.caveats.miss(gap.clone().unwrap_or_else(|| otherwise.clone()), [code.name()]);
            }
        }
    }
}

impl Model {
    /// The verdict on such a program is for the next interval, by which it has either got them or missed calls.
    fn may_be_awaiting_stubs(&self, pid: u32, Process { program, expected, .. }: &Process) -> bool {
        /// It is held in its loader and at its entry for no longer than this.
        const LONGEST_NS: u64 = 5_000_000_000;
        let is_new = program.exec.is_some_and(|exec| self.state.time < exec.time + LONGEST_NS);
        expected.as_ref().is_some_and(|expected| expected.awaits_stubs)
            && is_new
            && program.agent.is_none()
            && !self.host.has_ended(pid)
    }

    /// Without perf, only an agent can tell what a launched program is, what it loads and what it starts.
    fn may_have_run_unseen(&self) -> bool {
        let (state, settings) = (&self.state, &self.settings);
        self.is_launched()
            && !settings.has_perf
            && matches!(settings.engine, Engine::Auto | Engine::Inline)
            && state.execs >= state.confirmed_arenas.len() as i64
    }

    fn conclude(&self, mut measurements: Measurements) -> Outcome {
        let (state, mut latest) = (&self.state, Vec::new());
        for (&pid, process) in
            state.processes.iter().filter(|(_, process)| !process.program.is_unwanted)
        {
            if !self.may_be_awaiting_stubs(pid, process) {
                self.settings.settle(process, &mut measurements, &self.no_counter());
            }
            latest.push(process.program.row);
            if !self.settings.has_perf && !self.is_launched() && self.host.has_ended(pid) {
                let names = process.program.modules.iter().map(|module| module.name());
                let row = &mut measurements.processes[process.program.row.index()];
                names.for_each(|name| row.caveats.miss(Gap::EndedWithoutPerf, [name]));
            }
        }
        for row in &mut measurements.processes {
            for (arena, gap, module) in std::mem::take(&mut row.pending) {
                if !state.confirmed_arenas.contains(&arena) {
                    row.caveats.miss(gap, [module.name()]);
                }
            }
        }
        measurements.hand_over_to_pool();
        if self.is_launched() && state.has_lost_records && state.relies_on_records {
            measurements.caveats.miss(Gap::LostRecords, []);
        }
        if self.may_have_run_unseen() {
            measurements.caveats.miss(Gap::RanUnseen, []);
        }
        let running = state.running.iter().copied().collect();
        let takeovers = state.takeovers.clone();
        Outcome { measurements, running, latest, takeovers }
    }

    /// The measurements of the present interval, before any verdict.
    pub fn measurements(&self) -> &Measurements {
        &self.measurements
    }

    /// The path of each wanted program of this interval, and whether any of its calls are wanted.
    pub fn programs(&self) -> BTreeMap<&str, bool> {
        let rows = &self.measurements.processes;
        let mut counts =
            Vec::from_iter(rows.iter().map(|row| row.has_pg || !row.counted.is_empty()));
        for Process { program, .. } in self.state.processes.values() {
            counts[program.row.index()] |= !program.modules.is_empty();
        }
        let mut programs = BTreeMap::new();
        for (row, counts) in rows.iter().zip(counts) {
            if let Some(path) = row.path.as_ref().filter(|_| !self.is_unwanted(row.pid)) {
                *programs.entry(&path[..]).or_default() |= counts;
            }
        }
        programs
    }

    /// A build has thousands of processes in an interval. One that has no counter can bring no
    /// more news, so its mappings need not wait for the cut.
    pub(super) fn on_gone(&mut self, pid: u32) {
        let Some(Process { program, probes, .. }) = self.state.processes.get(&pid) else { return };
        let is_timed =
            program.maps.space.mappings().any(|one| self.settings.filter.times(&one.code));
        if program.modules.is_empty() && program.arena.is_none() && probes.is_empty() && !is_timed {
            self.end_process(pid);
            let mut former = self.state.former.remove(&pid).unwrap_or_default();
            former.pop();
            former.retain(|(_, program)| !program.modules.is_empty());
            self.state.former.extend((!former.is_empty()).then_some((pid, former)));
        }
    }

    /// Drops the past that only calls from before `collected` could need. Those must have been replayed.
    pub fn forget_before(&mut self, collected: u64) {
        self.state.former.retain(|_, programs| {
            programs.retain(|&(until, _)| until >= collected);
            !programs.is_empty()
        });
        for Process { program, .. } in self.state.processes.values_mut() {
            if program.maps.has_past() {
                Arc::make_mut(&mut program.maps).forget_before(collected);
            }
        }
    }

    /// The measurements, of a recording that has lasted until this time.
    pub fn so_far(&mut self, until: u64) -> Outcome {
        self.sum_up(self.measurements.clone(), until, false)
    }

    /// The same at the end of a recording, which needs no copy.
    pub fn finish(&mut self, until: u64) -> Outcome {
        let all = self.take_measurements();
        self.sum_up(all, until, false)
    }

    fn take_measurements(&mut self) -> Measurements {
        let next = self.measurements.empty();
        std::mem::replace(&mut self.measurements, next)
    }

    fn sum_up(&mut self, mut measurements: Measurements, until: u64, is_more: bool) -> Outcome {
        self.add_open_waits(&mut measurements, until, is_more);
        self.forget_survey();
        self.conclude(measurements)
    }

    /// Takes the measurements, and goes on with none.
    pub fn cut(&mut self, until: u64) -> Outcome {
        let old = self.take_measurements();
        let outcome = self.sum_up(old, until, true);
        let (old, state) = (&outcome.measurements, &mut self.state);

        // An ended process stays for one more cut, in which its last calls may come.
        state.processes.retain(|pid, _| !state.ended.contains(pid));
        state.families.retain(|pid| state.processes.contains_key(&pid));
        state.rereads.retain(|pid| state.processes.contains_key(&pid));
        state.ended =
            state.processes.keys().copied().filter(|&pid| self.host.has_ended(pid)).collect();
        for (_, process) in state.processes.iter_mut().filter(|(pid, _)| state.ended.contains(pid))
        {
            // The verdict on it is in this cut.
            process.program.modules.clear();
            process.expected = None;
        }

        let present = state.processes.values_mut().map(|process| &mut process.program);
        let former = state.former.values_mut().flatten().map(|(_, program)| program);
        let (mut ids, rows) = (FxHashMap::default(), &mut self.measurements.processes);
        for (program, is_former) in
            present.map(|program| (program, false)).chain(former.map(|program| (program, true)))
        {
            let ProcessRow {
                pid,
                name,
                command,
                cgroup,
                path,
                first_seen,
                parent_pid,
                mut counted,
                ..
            } = old.processes[program.row.index()].clone();
            let executables = program.file.iter().map(|code| code.id).collect();
            // A program that has ended gets no new verdict, though its last calls may yet come.
            counted.retain(|_| is_former || state.ended.contains(&pid));
            program.seen = Seen::InPart;
            program.row = *ids.entry(program.row).or_insert_with(|| {
                rows.push(ProcessRow {
                    pid,
                    name,
                    command,
                    cgroup,
                    executables,
                    path,
                    first_seen,
                    parent_pid,
                    counted,
                    ..ProcessRow::default()
                });
                ProcessId::at(rows.len() - 1)
            });
        }
        (state.threads, state.running, state.takeovers) = Default::default();
        self.unwinder = Unwinder::new(&self.settings.filter);
        for id in &outcome.running {
            let Thread { process, tid, name, .. } = &old.threads[id.index()];
            if let Some(&process) = ids.get(process) {
                let thread = self.thread_in(process, *tid);
                self.measurements.threads[thread.index()].name.clone_from(name);
            }
        }
        outcome
    }
}
