//! Recording running processes that are named by their pids.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::draft::{Draft, with_checkpoints};
use super::recorder::{Occasion, Recorder, Subject};
use super::{GmonModules, Options, TICK};
use crate::count::{AttachedCounters, Counters};
use crate::profile::{Choice, Profile};
use crate::replay::{Cause, EngineEvent, Gap, Note, Scope, WHOLE_RUN};
use crate::sample;
use crate::sys::signals::Signals;
use crate::sys::{self, OrLog, bpf};
use crate::target::files::Files;
use crate::target::process;
use crate::target::running::Running;

/// Processes that have been found, and not yet touched.
pub struct Targets {
    files: Files,
    processes: Vec<Running>,
    /// Their descendants that are running already are wanted too.
    children: bool,
}

fn cannot_attach(pid: u32) -> String {
    format!("cannot attach to pid {pid}")
}

impl Targets {
    pub fn find(pids: &[u32], children: bool) -> Result<Targets> {
        let (files, mut processes) = (Files::default(), Vec::<Running>::new());
        for &pid in pids {
            let process = Running::find(pid, &files).with_context(|| cannot_attach(pid))?;
            if processes.iter().all(|known| known.pid != process.pid) {
                processes.push(process);
            }
        }
        Ok(Targets { files, processes, children })
    }

    /// The pid and the program of the first.
    pub fn first(&self) -> (u32, &str) {
        (self.processes[0].pid, &self.processes[0].program.path)
    }
}

/// Dropping this leaves the processes as they were.
pub struct Attachment {
    recorder: Recorder<AttachedCounters>,
    signals: Signals,
    pids: Vec<u32>,
    /// What the user should know at once.
    pub notes: BTreeSet<Note>,
}

impl Attachment {
    /// Must come before any thread is started.
    pub fn begin(
        Targets { files, processes, children }: Targets,
        options: &Options,
    ) -> Result<Attachment> {
        let signals = Signals::take_over()?;
        let is_elsewhere = !bpf::knows_every_pid() && processes.iter().any(Running::is_foreign);
        let sampled =
            if is_elsewhere { sample::Subject::RunningElsewhere } else { sample::Subject::Running };
        let pids = Vec::from_iter(processes.iter().map(|process| process.pid));
        let filter = options.filter(processes.iter().flat_map(Running::files), Scope::Attached);
        let wants = |process: &Running| process.files().any(|code| filter.wants(code));
        let descendants =
            || process::descendants(&pids).into_iter().filter(|&pid| process::has_memory(pid));
        ensure!(
            filter.is_all()
                || processes.iter().any(wants)
                || children
                    && descendants()
                        .filter_map(|pid| Running::find(pid, &files).ok())
                        .any(|process| wants(&process)),
            "no function that can be counted matches --count {}\n  `nm -C` lists a program's functions. \
             Quote the pattern, so that the shell leaves it alone.",
            options.chosen.join(", ")
        );
        if !options.timed.patterns.is_empty() {
            let below = Vec::from_iter(
                descendants()
                    .filter(|_| children)
                    .filter_map(|pid| Running::find(pid, &files).ok()),
            );
            processes
                .iter()
                .chain(&below)
                .try_for_each(|process| options.timed.check(process.files()))?;
            // Its functions may be in a plugin that --count-in names, and that is yet to be loaded.
            let is_loaded = |pattern: &String| {
                let choice = Choice::new(std::slice::from_ref(pattern));
                let mut files = processes.iter().chain(&below).flat_map(Running::files);
                files.any(|code| choice.has_module(&code.path))
            };
            if options.modules.iter().all(is_loaded) {
                options.timed.check_matched()?;
            }
        }
        let left_out = Vec::from_iter(descendants().filter(|_| !children));
        let command = process::command_line(processes[0].tid);
        let subject = Subject { scope: Scope::Attached, command, wish: None, files, filter };
        let mut recorder = Recorder::open(subject, options, sampled)?;
        let mut notes = BTreeSet::new();
        for &pid in &pids {
            notes.extend(recorder.add(pid).with_context(|| cannot_attach(pid))?);
            if pid == pids[0] {
                recorder.begin();
            }
        }
        let mut attachment = Attachment { recorder, signals, pids, notes };
        if children {
            attachment.add_descendants();
        } else if !left_out.is_empty() {
            attachment.note(Note::ChildrenLeftOut(left_out));
        }
        Ok(attachment)
    }

    fn note(&mut self, note: Note) {
        self.recorder.counters.log().add(WHOLE_RUN, EngineEvent::Noted(note.clone()));
        self.notes.insert(note);
    }

    /// What is born to a process after it has been added is followed anyway. So each round needs to
    /// look only below those that the last one has added.
    fn add_descendants(&mut self) {
        let mut seen = HashSet::<u32>::from_iter(self.pids.clone());
        let mut added = self.pids.clone();
        while !added.is_empty() {
            // The processes that the model has heard of by now have their counters already.
            added = process::descendants(&added);
            self.recorder.replay(sys::now(), u64::MAX);
            added.retain(|&pid| seen.insert(pid) && !self.recorder.counters.has(pid));
            for &pid in &added {
                match self.recorder.add(pid) {
                    Ok(note) => {
                        self.pids.push(pid);
                        self.notes.extend(note);
                    }
                    Err(_) if !process::has_memory(pid) => {}
                    Err(error) => {
                        let gap = Gap::ChildLeftOut(pid, Cause::of(error));
                        self.recorder.counters.log().add(WHOLE_RUN, EngineEvent::Missed(gap));
                    }
                }
            }
        }
    }

    /// Waits this long at most, and deals with what has happened. Returns false once we are asked
    /// to stop.
    pub fn attend(&mut self, wait: Duration) -> bool {
        let timeout = PollTimeout::try_from(wait.min(self.recorder.until_tick()))
            .unwrap_or(PollTimeout::ZERO);
        let descriptors = [self.signals.descriptor(), self.descriptor()];
        poll(
            &mut descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)),
            timeout,
        )
        .or_log("wait");
        self.recorder.counters.serve();
        let stops =
            |signal| matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT);
        if std::iter::from_fn(|| self.signals.next()).any(|signal| stops(signal.ssi_signo as i32)) {
            return false;
        }
        self.pids.iter().for_each(|&pid| self.recorder.clocks.look_at(pid));
        self.recorder.tick();
        true
    }

    /// It can be read while a process waits for us to [attend](Attachment::attend).
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.recorder.counters.descriptor()
    }

    pub fn gmon_modules(&self) -> GmonModules {
        self.recorder.gmon_modules()
    }

    pub fn has_ended(&self) -> bool {
        !self.pids.iter().any(|&pid| self.recorder.counters.has(pid))
    }

    /// What has happened since the last call.
    pub fn cut(&mut self) -> Draft {
        self.draft(Occasion::Cut, None)
    }

    fn draft(&mut self, occasion: Occasion, note: Option<Note>) -> Draft {
        let measurements = self.recorder.measure(occasion);
        self.recorder.draft(measurements, note)
    }

    /// Records for `duration`, or until stopped. `checkpoint` gets the profile so far, now and
    /// then, on another thread, and `progress` the time so far, with anything that the user should know at once.
    pub fn run(
        &mut self,
        duration: Option<Duration>,
        checkpoint: impl FnMut(&Profile) + Send,
        mut progress: impl FnMut(Duration, Option<Note>),
    ) -> Result<Profile> {
        with_checkpoints(checkpoint, |checkpoints| {
            let began = Instant::now();
            let left =
                || duration.map_or(Some(TICK), |duration| duration.checked_sub(began.elapsed()));
            while left().is_some_and(|left| self.attend(left)) && !self.has_ended() {
                progress(began.elapsed(), self.recorder.counters.news());
                checkpoints.offer(|| self.draft(Occasion::Checkpoint, Some(Note::Checkpoint)));
            }
            let note = self.has_ended().then_some(Note::TargetEnded);
            self.recorder.release();
            Ok(self.draft(Occasion::End, note))
        })
    }
}
