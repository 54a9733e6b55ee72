//! What the engines' events mean for the processes.

use std::sync::Arc;

use super::program::{Coverage, Program, Seen};
use super::{
    Engine, EngineEvent, FollowUp, Gap, Measurements, Model, Moment, Note, Process, WHOLE_RUN,
};
use crate::target::files::Code;

impl Model {
    pub(super) fn on_engine_event(&mut self, pid: u32, event: EngineEvent) {
        let is_known = self.state.processes.contains_key(&pid) || self.is_launched();
        match event {
            // An agent that is there only to sample counts all the same.
            EngineEvent::Counted(_) | EngineEvent::Overflowed(_) | EngineEvent::Missed(_)
                if self.settings.engine == Engine::None && self.is_launched() => {}
            EngineEvent::NotSampled(name, why) => {
                self.measurements.caveats.unsampled.entry(why).or_default().insert(name);
            }
            EngineEvent::Missed(gap) if pid == WHOLE_RUN => self.measurements.caveats.miss(gap, []),
            EngineEvent::Noted(note) if pid == WHOLE_RUN => {
                _ = self.measurements.caveats.notes.insert(note)
            }
            EngineEvent::Overflowed(calls) => {
                self.measurements.run.lost_calls =
                    self.measurements.run.lost_calls.saturating_add(calls);
            }
            EngineEvent::RecordsLost => self.on_lost_records(),
            EngineEvent::Confirmed(arena) => _ = self.state.confirmed_arenas.insert(arena),
            EngineEvent::Execs(more) => self.state.execs = self.state.execs.saturating_add(more),
            EngineEvent::Counted(counts) => {
                if !counts.arcs.is_empty() {
                    self.state.rereads.on_activity(pid, self.state.time);
                }
                self.on_counts(pid, counts, &[])
            }
            EngineEvent::CountedIn(regions, counts) => self.on_counts(pid, counts, &regions),
            EngineEvent::Executed(executions) => self.on_executions(pid, executions),
            EngineEvent::PlacedFault => self.measurements.has_placed_fault = true,
            EngineEvent::CommandLine(line) => self.on_command_line(pid, line),
            EngineEvent::AllRead => self.on_reading(),
            EngineEvent::Expected(expected) => {
                self.process(pid).0.expected = Some(Arc::new(expected))
            }
            EngineEvent::Found { program, path, space, threads } => {
                let is_new = !self.state.processes.contains_key(&pid);
                if self.program(pid).file.as_ref().is_some_and(|file| *file != program) {
                    self.exec(pid);
                    let program = self.program(pid);
                    program.seen = Seen::InPart;
                    // The exec was at some earlier time, which is not known.
                    program.exec.take_if(|exec| !exec.follows_generator);
                }
                self.set_file(pid, &program, &path);
                self.process(pid).1.path = Some(path);
                space.mappings().for_each(|mapping| self.map(pid, mapping));
                for (tid, name, can_run) in threads {
                    self.rename(pid, tid, name);
                    if is_new {
                        self.assume_waiting(pid, tid, can_run);
                    }
                }
            }
            _ if !is_known => {}
            EngineEvent::Returned(returns) => self.on_returns(pid, returns),
            EngineEvent::WillExec(announced) => self.process(pid).0.announced = announced,
            EngineEvent::Started(file, name) => self.on_start(pid, file, name),
            EngineEvent::Mapped(space) => {
                self.program(pid).snapshot = Some(Arc::clone(&space));
                space.mappings().for_each(|mapping| self.map(pid, mapping))
            }
            EngineEvent::Loaded { before, now, added } => {
                let known = self.program(pid).snapshot.replace(Arc::clone(&now));
                if known.is_some_and(|known| Arc::ptr_eq(&known, &before)) {
                    added.iter().for_each(|mapping| self.map(pid, mapping))
                } else {
                    now.mappings().for_each(|mapping| self.map(pid, mapping))
                }
            }
            EngineEvent::Offered(arena) => {
                let counts = self.settings.engine != Engine::None;
                let (Process { program, .. }, row) = self.process(pid);
                (program.arena, program.agent) = (Some(arena), Some(Coverage::Pending(arena)));
                program.unpatched_glibcs = None;
                row.engines.extend(counts.then_some(Engine::Inline));
            }
            EngineEvent::Stubbed(file, outcome) => self.program(pid).on_stubs(file, outcome),
            EngineEvent::Adopting(is_adopting) => {
                let program = self.program(pid);
                program.is_being_adopted = is_adopting;
                if is_adopting {
                    (program.is_unwanted, program.seen) = (false, Seen::InPart);
                }
            }
            EngineEvent::Gone => self.on_gone(pid),
            EngineEvent::Dismissed => {
                let program = self.program(pid);
                (program.is_unwanted, program.agent) = (true, None);
                program.probes.clear();
            }
            EngineEvent::Lent(arena) => self.program(pid).arena = Some(arena),
            // An exec may have come in between.
            EngineEvent::Patched(arena) | EngineEvent::AgentFailed(Some(arena), _)
                if self
                    .state
                    .processes
                    .get(&pid)
                    .is_none_or(|process| process.program.arena != Some(arena)) => {}
            EngineEvent::Patched(_) => {
                let time = self.state.time;
                self.begin_counting(pid, Engine::Inline, |program| {
                    // The trampoline may have run, and failed, before the engine could report.
                    if !matches!(program.agent, Some(Coverage::Missed(Gap::NoArena(_)))) {
                        program.agent = Some(Coverage::Confirmed(Engine::Inline));
                    }
                    program.patched = Some(time);
                });
            }
            EngineEvent::AgentFailed(_, gap) => {
                self.program(pid).agent = Some(Coverage::Missed(gap))
            }
            EngineEvent::Probed(probe, moment) => {
                let (process, row) = self.process(pid);
                if !process.probes.contains(&probe) {
                    process.probes.push(probe);
                }
                match moment {
                    Moment::NextMapping => {}
                    Moment::WhileRunning => {
                        self.begin_counting(pid, Engine::Uprobe, |process| process.add_probe(probe))
                    }
                    Moment::WhileHeld => {
                        process.program.add_probe(probe);
                        row.engines.insert(Engine::Uprobe);
                    }
                }
            }
            EngineEvent::Followed => self.restart_assumed_waits(pid),
            EngineEvent::Pinned => self.state.families.on_pinned(pid),
            EngineEvent::Switched { on } => {
                let Measurements { run, caveats, .. } = &mut self.measurements;
                let is_timed =
                    !on && !run.timed.is_empty() && self.settings.engine == Engine::Uprobe;
                caveats.notes.extend(is_timed.then_some(Note::TimedInPause));
                let program = self.program(pid);
                (program.is_paused, program.seen) = (!on, Seen::InPart);
            }
            EngineEvent::Calling { .. } if self.program(pid).is_unwanted => {
                self.follow_up(pid, FollowUp::Unwanted)
            }
            EngineEvent::Calling { busy: true } => self.follow_up(pid, FollowUp::Busy),
            EngineEvent::Calling { busy: false } => {}
            EngineEvent::Missed(gap) => self.miss(pid, gap),
            EngineEvent::Noted(note) => _ = self.process(pid).1.caveats.notes.insert(note),
        }
    }

    fn on_start(&mut self, pid: u32, file: Option<Code>, name: String) {
        // perf reports nothing about a set-user-ID program, and may be missing or have lost the record.
        let program = self.program(pid);
        if program.is_started || program.file.is_some() && program.file != file {
            self.exec(pid);
        }
        let (process, row) = self.process(pid);
        (process.announced, process.program.is_started, process.program.seen) =
            (None, true, Seen::FromExec);
        if row.name.is_empty() || !self.settings.has_perf {
            self.rename(pid, pid, name);
        }
        if let Some(file) = file {
            self.set_file(pid, &file, &file.path);
            let filter = self.settings.filter.clone();
            self.program(pid).add_module(&file, &filter);
        }
    }

    /// For a counter that has gone into a running program. What it is the first to cover has lost calls.
    fn begin_counting(&mut self, pid: u32, engine: Engine, change: impl FnOnce(&mut Program)) {
        let (Process { program, .. }, row) = self.process(pid);
        let is_missed = |program: &Program, module: &Code| {
            matches!(program.coverage(module, &Gap::Late), Coverage::Missed(_))
        };
        let missed: Vec<_> =
            program.modules.iter().filter(|module| is_missed(program, module)).cloned().collect();
        change(program);
        row.engines.insert(engine);
        for module in
            missed.iter().filter(|module| !program.is_being_adopted && !is_missed(program, module))
        {
            row.caveats.miss(Gap::Late, [module.name()]);
        }
    }

    fn on_lost_records(&mut self) {
        self.state.has_lost_records = true;
        if !self.is_launched() && self.settings.engine != Engine::None {
            self.measurements.caveats.miss(Gap::LostRecords, []);
            let wanted =
                self.state.processes.iter().filter(|(_, process)| !process.program.is_unwanted);
            self.state.follow_ups.extend(wanted.map(|(&pid, _)| (pid, FollowUp::Stale)));
        }
    }
}
