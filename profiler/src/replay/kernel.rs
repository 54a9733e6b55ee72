//! What the kernel's records and samples mean for the processes.

use super::measurements::EnteredPlace;
use super::program::{Coverage, Program, Seen};
use super::{Cause, Expected, FollowUp, Gap, Inheritance, Measurements, Model, Process, Scope};
use crate::instrument::abi::FAILURE_NAME;
use crate::profile::ThreadId;
use crate::sample::{Event, Mmap, PerfEvent, Sample};
use crate::target::files::Code;
use crate::target::space::Mapping;

impl Expected {
    /// The file with the record's inode, where the name ends alike.
    fn file(&self, record: &Mmap) -> Option<Code> {
        let name = String::from_utf8_lossy(&record.name);
        let name = name.trim_end_matches(" (deleted)").rsplit('/').next()?;
        let glibc = self.glibc.iter().map(|code| (code, &code.path));
        let mut files = [(&self.program, &self.path)].into_iter().chain(glibc);
        let is_mapped_file = |(code, path): &(&Code, &String)| {
            code.stamp().inode() == record.inode && path.ends_with(name)
        };
        let (code, _) = files.find(is_mapped_file)?;
        Some(code.clone())
    }
}

/// The end of each period that a sample from this time stands for.
fn moments(sample: &Sample, time: u64, period_ns: u64) -> impl Iterator<Item = u64> {
    (0..=sample.earlier_periods).rev().map(move |back| time.saturating_sub(back * period_ns))
}

impl Model {
    pub(super) fn on_perf_event(&mut self, Event { pid, tid, what, .. }: Event) {
        let is_known = self.state.processes.contains_key(&pid);
        self.state.rereads.on_activity(pid, self.state.time);
        match what {
            PerfEvent::Born { parent_pid, parent_tid, arena } => {
                self.on_birth(pid, tid, (parent_pid, parent_tid), arena)
            }
            what if !is_known && !self.is_launched() => self.on_stranger(pid, tid, what),
            PerfEvent::Named { name, by_exec: true } => {
                self.take_over_main_thread(pid);
                self.exec(pid);
                self.rename(pid, tid, name);
            }
            PerfEvent::Named { name, .. } => match name.as_bytes().strip_prefix(&FAILURE_NAME) {
                Some(&[error]) if self.program(pid).arena.is_some() => {
                    self.program(pid).agent =
                        Some(Coverage::Missed(Gap::NoArena(Cause::errno(error.into()))));
                }
                _ => self.rename(pid, tid, name),
            },
            PerfEvent::Mapped(record) => self.on_mmap(pid, tid, record),
            // The kernel reports it as an exit when it takes a privileged program's events away.
            PerfEvent::Exited
                if !self.is_launched() && self.state.processes[&pid].program.is_starting =>
            {
                self.process(pid).0.probes.clear();
                self.lose_events(pid, tid);
                self.follow_up(pid, FollowUp::Stripped);
            }
            PerfEvent::Exited if is_known => {
                let thread = self.thread(pid, tid);
                self.state.running.remove(&thread);
                self.state.waits.remove(&tid);
                self.lose_events(pid, tid);
                if pid == tid && !self.is_launched() {
                    self.process(pid)
                        .0
                        .probes
                        .retain(|probe| probe.inheritance == Inheritance::Lasting);
                    self.follow_up(pid, FollowUp::MainThreadEnded);
                }
            }
            PerfEvent::ThreadTime { cpu_ns } if is_known => {
                let thread = self.thread(pid, tid);
                self.measurements.threads[thread.index()].cpu_ns += cpu_ns;
            }
            PerfEvent::Sampled(sample) if is_known && tid as i32 > 0 => {
                self.on_sample(pid, tid, &sample)
            }
            PerfEvent::Wait(event) if is_known && tid as i32 > 0 => self.on_wait(pid, tid, event),
            // The program before its exec, arcprof's own threads, and the last moments of an exit.
            PerfEvent::Exited
            | PerfEvent::ThreadTime { .. }
            | PerfEvent::Sampled(_)
            | PerfEvent::Wait(_) => {}
        }
    }

    /// Has the daemon begin to record a process that has just executed a program that it wants.
    fn on_stranger(&mut self, pid: u32, tid: u32, what: PerfEvent) {
        match what {
            _ if self.settings.scope != Scope::Machine => {}
            PerfEvent::Named { name, by_exec: true } => _ = self.state.strangers.insert(pid, name),
            PerfEvent::Mapped(record) if record.inode != 0 => {
                let is_wanted =
                    |_: &String| self.host.wants(pid, &String::from_utf8_lossy(&record.name));
                if let Some(name) = self.state.strangers.remove(&pid).filter(is_wanted) {
                    self.rename(pid, pid, name);
                    self.on_mmap(pid, tid, record);
                }
            }
            PerfEvent::Named { .. }
            | PerfEvent::Mapped(_)
            | PerfEvent::Sampled(_)
            | PerfEvent::Born { .. }
            | PerfEvent::Exited
            | PerfEvent::ThreadTime { .. }
            | PerfEvent::Wait(_) => {}
        }
    }

    fn on_birth(
        &mut self,
        pid: u32,
        tid: u32,
        (parent_pid, parent_tid): (u32, u32),
        arena: Option<u32>,
    ) {
        let is_process = pid != parent_pid;
        let is_followed =
            self.state.processes.get(&parent_pid).map_or(self.is_launched(), |parent| {
                // A child that is born while the counters go in is from before the recording.
                !(is_process
                    && parent.program.is_being_adopted
                    && self.settings.scope == Scope::Attached)
            });
        if !is_followed {
            if is_process {
                self.end_process(pid);
            }
            return;
        }
        let parent = self.thread(parent_pid, parent_tid);
        if is_process {
            let has_arena = |program: &&Program| arena.is_some() && program.arena == arena;
            let forked = self.programs_since(parent_pid, 0).find(has_arena).map(Program::fork);
            let (process, row) = self.process(parent_pid);
            let program = forked.unwrap_or_else(|| process.program.fork());
            let (mut probes, path) = (process.probes.clone(), row.path.clone());
            let (command, cgroup) = (row.command.clone(), row.cgroup.clone());
            probes.retain(|probe| probe.inheritance != Inheritance::None);
            let is_fragile = probes.iter().any(|probe| probe.inheritance == Inheritance::Fragile);
            self.begin_process(pid, Process { program, probes, ..Process::default() });
            let row = self.process(pid).1;
            (row.path, row.parent_pid, row.command) = (path, parent_pid, command);
            row.cgroup = cgroup;
            if is_fragile {
                self.state.families.on_birth(pid, parent_pid, parent_tid);
                self.check_probes(pid);
            }
            self.follow_up(pid, FollowUp::Born { parent: parent_pid, time: self.state.time });
        } else {
            let row = self.program(pid).row;
            self.state.threads.remove(&(row, tid));
        }
        self.rename(pid, tid, self.measurements.threads[parent.index()].name.clone());
        self.assume_waiting(pid, tid, true);
    }

    /// An exec leaves one thread. If the main one has ended, the one that called exec now has its tid.
    fn take_over_main_thread(&mut self, pid: u32) {
        let (main, threads) = (self.thread(pid, pid), &self.measurements.threads);
        if self.state.running.insert(main) {
            let is_sibling = |id: &ThreadId| {
                *id != main && threads[id.index()].process == threads[main.index()].process
            };
            let callers = self.state.running.extract_if(.., is_sibling);
            self.state.takeovers.extend(callers.map(|caller| (caller, main)));
        }
    }

    /// A short process in a container takes its root with it, but its parent most likely has the same.
    fn mapped_file(&mut self, pid: u32, tid: u32, record: &Mmap) -> Code {
        let code = self.host.file(tid, record, self.state.time);
        let (process, row) = self.process(pid);
        let parent = process.expected.as_ref().map_or(row.parent_pid, |exec| exec.parent_pid);
        if code.is_unreadable() && self.settings.scope == Scope::Machine && parent != 0 {
            return self.host.file(parent, record, self.state.time);
        }
        code
    }

    fn on_mmap(&mut self, pid: u32, tid: u32, record: Mmap) {
        let expected =
            self.process(pid).0.expected.as_ref().and_then(|expected| expected.file(&record));
        let code = expected.unwrap_or_else(|| self.mapped_file(pid, tid, &record));
        // An exec maps the program before any other file.
        if record.inode != 0 {
            self.set_file(pid, &code, &String::from_utf8_lossy(&record.name));
        }
        let is_wanted = code.instrumented
            || self.settings.filter.wants(&code)
            || self.settings.filter.times(&code);
        let program = self.program(pid);
        // A program's own file comes before the glibc that counts for it.
        let matters = is_wanted
            || code.has_runtime()
                && (program.maps.space.is_instrumented() || !program.modules.is_empty());
        if matters
            && !program.is_unwanted
            && self.state.follow_ups.last() != Some(&(pid, FollowUp::Loaded))
        {
            self.follow_up(pid, FollowUp::Loaded);
        }
        self.map(pid, &Mapping::new(record.addresses, record.offset, code));
        self.check_probes(pid);
    }

    /// The kernel has freed the events that a thread held, which may have been a relative's.
    fn lose_events(&mut self, pid: u32, tid: u32) {
        for other in self.state.families.on_exit(pid, tid) {
            self.check_probes(other);
        }
    }

    /// Notes a gap if a process whose calls depend on its probes may have lost those.
    fn check_probes(&mut self, pid: u32) {
        let depends =
            |process: &Process| !process.program.has_agent() && !process.program.modules.is_empty();
        if self.state.families.is_in_doubt(pid)
            && self.state.processes.get(&pid).is_some_and(depends)
        {
            self.miss(pid, Gap::ProbesSwapped);
        }
    }

    fn on_sample(&mut self, pid: u32, tid: u32, sample: &Sample) {
        let thread = self.thread(pid, tid);
        self.on_seen_running(tid);
        let mut stack = std::mem::take(&mut self.state.stack);
        let program = &self.state.processes[&pid].program;
        if program.is_unwanted || program.is_being_adopted {
            return;
        }
        if program.is_paused {
            let Measurements { threads, paused, axis, period_ns, .. } = &mut self.measurements;
            for time in moments(sample, self.state.time, *period_ns) {
                threads[thread.index()].paused_ns += *period_ns;
                paused.entry(thread).or_default().add(axis, time, *period_ns);
            }
            return;
        }
        let mut kind = self.unwind((pid, tid), sample, &mut stack);
        let program = &self.state.processes[&pid].program;
        match stack.first() {
            // It is having its call counted, or else it runs in a program that we have seen from its start.
            Some(&place) if kind.overhead || program.seen != Seen::InPart => {
                // A child may also share its parent's memory, and so its agent's counters.
                let may_share = self.is_launched() || program.patched.is_some();
                let in_any_process = program.is_fork && (!kind.overhead || may_share);
                if self.state.time < self.state.horizon
                    && program.modules.iter().any(|module| module.id == place.code)
                {
                    if kind.overhead {
                        *self.measurements.counting_samples.entry(thread).or_default() += 1;
                    }
                    let process = (!in_any_process).then_some(program.row);
                    self.measurements
                        .entries
                        .entry(EnteredPlace {
                            place,
                            process,
                            must_be_counting: program.seen == Seen::InPart,
                        })
                        .or_insert((program.row, 0))
                        .1 += 1;
                }
            }
            Some(_) => {}
            None => {
                // In the middle of an exec or an exit, there are no callers to miss.
                kind.truncated &= !sample.in_kernel;
                stack.push(self.nowhere(if sample.in_kernel { "[kernel]" } else { "[unknown]" }));
            }
        }
        if !kind.overhead {
            self.add_kernel_frames(sample, &mut stack);
        }
        if let Some(leaf) = self.measurements.bounded_stack(&stack, &mut kind) {
            let Measurements { samples, corrections_ns, axis, period_ns, .. } =
                &mut self.measurements;
            if sample.correction_ns != 0 {
                *corrections_ns.entry((thread, leaf, kind)).or_default() += sample.correction_ns;
            }
            let sliced = samples.entry((thread, leaf, kind)).or_default();
            moments(sample, self.state.time, *period_ns).for_each(|time| sliced.add(axis, time, 1));
        }
        self.state.stack = stack;
    }
}
