//! Recording processes that run by themselves: what `record -p`, `top` and the daemon share.

use anyhow::{Context, Result, anyhow};

use super::cpu::Window;
use super::draft::Draft;
use super::measurements::{Measurements, Process};
use super::notes::Circumstances;
use super::timeline::{Scope, Snapshot, Timeline};
use super::{Options, SLACK_NS, unix_ns};
use crate::count::{
    AttachedCounters, Engine, EngineEvent, Expected, FollowUp, FunctionFilter, Log, Promotion,
};
use crate::sample::{self, Losses, Sampler, Subject};
use crate::sys;
use crate::target::files::{Code, Files};
use crate::target::process;
use crate::target::running::Running;

pub struct AttachSession {
    pub files: Files,
    pub(super) filter: FunctionFilter,
    engine: Engine,
    is_machine: bool,
    watch: AttachedCounters,
    /// Or why there is none.
    sampler: Result<Sampler, String>,
    timeline: Timeline,
    pub(super) window: Window,
    /// When the window began: by the monotonic clock, and since 1970.
    began: (u64, u64),
    /// Up to when the timeline has got.
    replayed: u64,
    /// What had been lost by then.
    earlier: Losses,
    /// Kept open, since the timeline knows them by id.
    _placeholders: [Code; 2],
}

impl AttachSession {
    pub fn open(
        options: &Options,
        scope: Scope,
        subject: Subject,
        command: Vec<String>,
        files: &Files,
    ) -> Result<AttachSession> {
        sample::check_frequency(options.frequency)?;
        sys::raise_descriptor_limit()?;
        let (filter, is_machine) = (options.filter(), matches!(scope, Scope::Machine(_)));
        let promotion = if is_machine { Promotion::WhenBusy } else { Promotion::AtOnce };
        let open =
            || Sampler::open(options.frequency, subject).map_err(|error| sample::explain(&error));
        // Both mostly wait for the kernel.
        let (watch, mut sampler) = std::thread::scope(|scope| {
            let watch =
                scope.spawn(|| AttachedCounters::new(options.engine, &filter, promotion, files));
            let sampler = open();
            (watch.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), sampler)
        });
        match &mut sampler {
            Ok(sampler) if is_machine && let Some(why) = sampler.why_not_whole_cpus() => {
                let needs = "The daemon needs Linux 5.10, and a root that may use eBPF and perf.";
                return Err(anyhow!("{why}\n  {needs}")).context("cannot sample whole CPUs");
            }
            Ok(sampler) => sampler.start_reader()?,
            Err(why) if is_machine || matches!(options.engine, Engine::Uprobe | Engine::None) => {
                return Err(anyhow!("{why}")).context("cannot sample");
            }
            Err(_) => {}
        }
        let measurements = options.measurements(command, sampler.as_ref().ok());
        Ok(AttachSession {
            files: files.clone(),
            filter,
            engine: options.engine,
            is_machine,
            watch: watch?,
            sampler,
            timeline: Timeline::new(files, scope, measurements),
            window: Window::default(),
            began: (sys::now(), unix_ns()),
            replayed: 0,
            earlier: Losses::default(),
            _placeholders: ["[kernel]", "[unknown]"].map(|name| files.nameless(name)),
        })
    }

    /// Has the timeline follow a process, in case it comes to run `-pg` code.
    pub fn notice(&mut self, process: &Running) {
        let threads = process.threads().map(|(tid, status)| (tid, status.name().into())).collect();
        let (program, space) = (process.program.clone(), process.space.clone());
        let path = process::executable_path(process.tid).unwrap_or_else(|_| program.path.clone());
        self.watch.log.add(process.pid, EngineEvent::Found { program, path, space, threads });
    }

    /// Begins to count and sample in a process. Returns what the user should know, if anything.
    pub fn add(&mut self, process: &Running) -> Result<Option<String>> {
        let (pid, earlier) = (process.pid, self.watch.log.findings.len());
        self.notice(process);
        self.follow(pid)?;
        let note = self.watch.adopt(process).inspect_err(|error| {
            let name = process.program.name();
            self.watch.log.miss_in(pid, format!("Calls in {name} were not counted: {error:#}."));
        })?;
        if let Some(text) = note.clone() {
            self.watch.log.add(pid, EngineEvent::Note { text, misses_calls: false });
        }
        self.watch.report_cover(process);
        self.window.open(pid);
        if !self.is_machine {
            // A child that was born while the counters went in is from before the recording.
            let now = sys::now();
            self.watch.log.findings[earlier..].iter_mut().for_each(|finding| finding.time = now);
            self.began = if earlier == 0 { (now, unix_ns()) } else { self.began };
        }
        // It may have mapped more between our first look and the first record that counts.
        Running::find(pid, &self.files).iter().for_each(|now| self.notice(now));
        Ok(note)
    }

    /// Stops recording a process.
    pub fn dismiss(&mut self, process: &Running) {
        self.watch.log.add(process.pid, EngineEvent::Dismissed);
        self.watch.dismiss(process);
    }

    /// Prepares for the program that a thread is held from executing.
    pub fn expect(&mut self, (pid, tid): (u32, u32), program: Code, path: String) -> Result<()> {
        let glibc = process::glibc_for(&program, tid, &self.files);
        let files = [&glibc[..], std::slice::from_ref(&program)].concat();
        self.watch.log.add(pid, EngineEvent::Expected(Expected { program, path, glibc }));
        self.follow(pid)?;
        self.watch.expect((pid, tid), &files)
    }

    fn follow(&mut self, pid: u32) -> Result<()> {
        self.sampler
            .iter_mut()
            .try_for_each(|sampler| sampler.follow(pid))
            .context("cannot sample it")
    }

    pub fn has(&self, pid: u32) -> bool {
        self.watch.has(pid)
    }

    /// How many processes are counted, and how many of those by the inline engine.
    pub fn census(&self) -> (usize, usize) {
        self.watch.census()
    }

    /// Deals with all that has happened. To be called every [`TICK`](super::TICK).
    pub fn tick(&mut self) {
        let time = sys::now() - SLACK_NS;
        self.collect(false);
        self.replay(time);
    }

    fn collect(&mut self, all: bool) {
        for pid in self.watch.collect(all, self.replayed) {
            self.sampler.iter_mut().for_each(|sampler| sampler.forget(pid));
        }
    }

    fn replay(&mut self, time: u64) {
        let events = self.sampler.as_ref().map(Sampler::take).unwrap_or_default();
        self.timeline.add(events, std::mem::take(&mut self.watch.log.findings));
        self.replayed = time;
        for (pid, sighting) in self.timeline.advance(time) {
            match sighting {
                FollowUp::Executed { .. } | FollowUp::Born { .. } if self.is_machine => {
                    self.window.forget(pid)
                }
                FollowUp::Loaded if self.is_machine && process::is_live(pid) => {
                    drop(self.follow(pid))
                }
                _ => {}
            }
            self.watch.on_sighting(pid, sighting);
        }
    }

    /// Brings the timeline up to now, with every call. Returns when the calls were harvested.
    fn gather(&mut self) -> u64 {
        self.replay(sys::now() - SLACK_NS);
        let harvested = sys::now();
        self.collect(true);
        self.replay(sys::now());
        harvested
    }

    /// Stops counting, and leaves the processes as they were.
    pub fn release(&mut self) {
        self.replay(sys::now());
        self.watch.release();
    }

    fn losses(&self) -> Losses {
        self.sampler.as_ref().map(Sampler::losses).unwrap_or_default()
    }

    /// Returns the window that follows too.
    fn settle(&self, mut snapshot: Snapshot, now: u64) -> (Measurements, Circumstances, Window) {
        let Snapshot { measurements, latest, .. } = &mut snapshot;
        latest.retain(|id| !self.is_machine || self.has(measurements.processes[id.index()].pid));
        let next = self.window.settle(&mut snapshot, !self.is_machine);
        let mut measurements = snapshot.measurements;
        let losses = self.losses().since(self.earlier);
        measurements.note_losses(losses, &self.watch.log);
        (measurements.run.wall_ns, measurements.run.started_unix_ns) =
            (now - self.began.0, self.began.1);
        let circumstances = Circumstances {
            engine: self.engine,
            was_launched: false,
            reach: self.sampler.as_ref().map(|sampler| sampler.reach).map_err(String::clone),
            losses,
            missed: Vec::new(),
            program: (measurements.processes.first().filter(|_| !self.is_machine))
                .and_then(|first| Some(self.files.get(*first.executables.last()?))),
        };
        (measurements, circumstances, next)
    }

    /// All since the window began, which goes on.
    pub fn draft(&mut self, note: Option<String>) -> Draft {
        self.gather();
        let (mut measurements, circumstances, _) =
            self.settle(self.timeline.snapshot(), sys::now());
        measurements.run.notes.splice(..0, note);
        Draft::new(measurements, circumstances, &self.filter, &self.files)
    }

    fn end_window(&mut self) -> (Measurements, Circumstances) {
        let harvested = self.gather();
        let snapshot = self.timeline.cut(harvested, |pid| !process::exists(pid));
        let now = sys::now();
        let (measurements, circumstances, next) = self.settle(snapshot, now);
        (self.window, self.earlier, self.began) = (next, self.losses(), (now, unix_ns()));
        let findings = std::mem::take(&mut self.watch.log.findings);
        self.watch.log = Log { findings, ..Log::default() };
        (measurements, circumstances)
    }

    /// Ends the window, and begins the next.
    pub fn cut(&mut self) -> Draft {
        let (measurements, circumstances) = self.end_window();
        Draft::new(measurements, circumstances, &self.filter, &self.files)
    }

    /// The same, with a draft for each `-pg` program that did anything, and its path.
    pub fn cut_by_program(&mut self) -> Vec<(String, Draft)> {
        let (measurements, circumstances) = self.end_window();
        let program = |process: &Process| {
            let is_instrumented = !process.counted.is_empty() || !process.missed.is_empty();
            Some((process.path.clone().filter(|_| is_instrumented)?, *process.executables.last()?))
        };
        let parts = measurements.split(program).into_iter().filter(|(_, part)| !part.is_idle());
        let drafts = parts.map(|((path, _), mut part)| {
            part.run.command = vec![path.clone()];
            (path, Draft::new(part, circumstances.clone(), &self.filter, &self.files))
        });
        let drafts = drafts.collect();
        self.watch.tidy();
        let _held: Vec<_> = self.timeline.files().map(|id| self.files.get(id)).collect();
        self.files.forget_unused();
        drafts
    }
}
