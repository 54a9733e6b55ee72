//! What the kernel's records and samples mean for the processes.

use super::{Scope, Timeline};
use crate::count::inline::{FLARE_BYTES, diversion};
use crate::count::{Engine, FollowUp, Inheritance};
use crate::recording::life::Incarnation;
use crate::sample::{Event, PerfEvent, Sample};
use crate::target::space::Mapping;

impl Timeline {
    pub(super) fn on_event(&mut self, Event { pid, tid, what, .. }: Event) {
        let is_known = self.lives.contains_key(&pid);
        match what {
            PerfEvent::Born { parent_pid, parent_tid } => {
                self.on_birth(pid, tid, parent_pid, parent_tid)
            }
            what if !is_known && !self.is_launched() => self.on_stranger(pid, tid, what),
            PerfEvent::Named { name, by_exec } => {
                if by_exec {
                    self.succeed(pid);
                    self.exec(pid);
                }
                self.rename(pid, tid, name);
            }
            PerfEvent::Mapped { addresses, offset, name, inode } => {
                let expected = self.life(pid).0.expected_file(&name, inode);
                let code = expected.unwrap_or_else(|| {
                    self.files.mapped(tid, (addresses.start, addresses.end), &name, inode)
                });
                // An exec maps the program before any other file.
                if inode != 0 {
                    self.set_program(pid, code.id, &String::from_utf8_lossy(&name));
                }
                self.on_mapping(pid, &Mapping::new(addresses, offset, code));
            }
            // The kernel reports it as an exit when it takes a privileged program's events away.
            PerfEvent::Exited if !self.is_launched() && self.lives[&pid].now.is_starting => {
                self.life(pid).0.probes.clear();
                self.lose_events(pid, tid);
                self.sight(pid, FollowUp::Stripped);
            }
            PerfEvent::Exited if is_known => {
                let thread = self.thread(pid, tid);
                self.running.remove(&thread);
                self.lose_events(pid, tid);
                if pid == tid && !self.is_launched() {
                    self.life(pid).0.probes.retain(|it| it.inheritance == Inheritance::Lasting);
                    self.sight(pid, FollowUp::MainThreadEnded);
                }
            }
            PerfEvent::Ended { cpu_ns } if is_known => {
                let thread = self.thread(pid, tid);
                self.measurements.threads[thread.index()].cpu_ns += cpu_ns;
            }
            PerfEvent::Sampled(sample) if is_known && tid as i32 > 0 => {
                self.on_sample(pid, tid, &sample)
            }
            // The program before its exec, arcprof's own threads, and the last moments of an exit.
            PerfEvent::Exited | PerfEvent::Ended { .. } | PerfEvent::Sampled(_) => {}
        }
    }

    /// Begins to record a process that has just executed a program that is wished for.
    fn on_stranger(&mut self, pid: u32, tid: u32, what: PerfEvent) {
        let Scope::Machine(wish) = &self.scope else { return };
        match what {
            PerfEvent::Named { name, by_exec: true } => drop(self.strangers.insert(pid, name)),
            PerfEvent::Mapped { ref name, inode: 1.., .. } => {
                let is_wanted =
                    |_: &String| wish(pid, &String::from_utf8_lossy(name)) == Some(true);
                if let Some(name) = self.strangers.remove(&pid).filter(is_wanted) {
                    self.rename(pid, pid, name);
                    self.on_event(Event { time: self.time, pid, tid, what });
                }
            }
            _ => {}
        }
    }

    fn on_birth(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32) {
        if !self.lives.contains_key(&parent_pid) && !self.is_launched() {
            return if pid != parent_pid {
                self.end_process(pid)
            };
        }
        let parent = self.thread(parent_pid, parent_tid);
        if pid != parent_pid {
            let (life, process) = self.life(parent_pid);
            let (life, path) = (life.clone(), process.path.clone());
            self.begin_process(pid, |id| life.child(id));
            self.life(pid).1.path = path;
            if life.probes.iter().any(|probed| probed.inheritance == Inheritance::Fragile) {
                self.families.on_birth(pid, parent_pid, parent_tid);
                self.note_doubt(pid);
            }
            self.sight(pid, FollowUp::Born { parent: parent_pid });
        } else {
            let process = self.life(pid).0.id;
            self.threads.remove(&(process, tid));
        }
        self.rename(pid, tid, self.measurements.threads[parent.index()].name.clone());
    }

    fn on_mapping(&mut self, pid: u32, mapping: &Mapping) {
        let now = &self.life(pid).0.now;
        let (replaces, is_wanted) = (now.space.conflicts_with(mapping), !now.unwanted);
        // A program's own file comes before the glibc that counts for it.
        let matters =
            mapping.code.instrumented || mapping.code.has_runtime() && now.space.is_instrumented();
        if let Some(why) = self.omen(pid, mapping) {
            self.life(pid)
                .1
                .notes
                .insert(format!("Calls in a process were not counted: {why}."), true);
        }
        if replaces {
            self.remember(pid);
        }
        self.life(pid).0.map(mapping);
        self.note_doubt(pid);
        if matters && is_wanted && self.sightings.last() != Some(&(pid, FollowUp::Loaded)) {
            self.sight(pid, FollowUp::Loaded);
        }
    }

    /// The kernel has freed the events that a thread held, which may have been a relative's.
    fn lose_events(&mut self, pid: u32, tid: u32) {
        self.families.on_exit(pid, tid).into_iter().for_each(|other| self.note_doubt(other));
    }

    /// Says so if a process whose calls depend on its probes may have lost those.
    fn note_doubt(&mut self, pid: u32) {
        let depends =
            |now: &Incarnation| now.engine != Some(Engine::Inline) && now.space.is_instrumented();
        if self.families.is_in_doubt(pid) && self.lives.get(&pid).is_some_and(|it| depends(&it.now))
        {
            let text = "A new process may have lost its uprobes for a moment. Before Linux 6.12 that \
                        can happen if a related thread or process ends just after its start.";
            self.life(pid).1.notes.insert(text.into(), true);
        }
    }

    /// Why calls will be missing, if a new mapping shows that.
    fn omen(&self, pid: u32, mapping: &Mapping) -> Option<String> {
        let (life, code) = (self.lives.get(&pid).filter(|_| !self.is_launched())?, &mapping.code);
        let is_second = code.has_mcount()
            && !life.now.space.has(mapping)
            && life.now.space.mappings().any(|it| it.code.has_mcount());
        let is_flare = mapping.addresses.end - mapping.addresses.start == FLARE_BYTES
            && code.segments.is_empty();
        match life.now.arena {
            Some(_) if is_flare => {
                Some("it could not map the inline engine's memory. Try --engine uprobe".into())
            }
            Some(_) if life.now.is_loader_unhooked && life.now.space.conflicts_with(mapping) => {
                Some("it replaced a plugin just while a uprobe was in the way".into())
            }
            Some(_) if is_second && life.probes.iter().all(|it| it.file != code.id) => {
                Some("it has loaded a second glibc".into())
            }
            _ => diversion(code),
        }
    }

    fn on_sample(&mut self, pid: u32, tid: u32, sample: &Sample) {
        let thread = self.thread(pid, tid);
        let now = &self.lives[&pid].now;
        if now.unwanted {
            return;
        }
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
}
