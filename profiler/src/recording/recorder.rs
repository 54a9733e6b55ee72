//! The one recorder behind `record`, `top` and the daemon: it carries events from the kernel and the
//! engines to the model, and the model's follow-ups back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::cpu::Clocks;
use super::schedule::Schedule;
use super::source::Source;
use super::{Draft, GmonModules, Options, crosscheck, notes};
use crate::count::{Counters, Engine, Scan};
use crate::instrument::FunctionFilter;
use crate::profile::{NO_STACK, Run};
use crate::replay::{
    EngineEvent, FollowUp, Host, Measurements, Model, Note, Outcome, Scope, Settings, Timed,
    WHOLE_RUN,
};
use crate::sample::{Event, Losses, Mmap, PerfEvent, PolledWaits, Sample, WaitEvent};
use crate::sys::{self, OrLog};
use crate::target::area::Area;
use crate::target::command_line::CommandLine;
use crate::target::files::{Code, Files};
use crate::target::perf_map::{Exec, PerfMap};
use crate::target::space::Space;
use crate::target::stack_watch::{StackReading, StackWatch};
use crate::target::{asleep, process};

/// How long after its timestamp a record may reach its ring.
const SLACK_NS: u64 = 5_000_000;
const PEEKS_IN_A_TICK: usize = 256;
const COMMANDS_IN_A_TICK: usize = 64;

/// Whether the daemon is to record this process, which runs the program at this path.
pub type Wish = Arc<dyn Fn(u32, &str) -> bool + Send + Sync>;

struct ThisMachine {
    files: Files,
    wish: Option<Wish>,
    stacks: StackWatch,
    /// Kept open, since measurements know them by id.
    _nameless: [Code; 3],
}

impl Host for ThisMachine {
    fn file(&self, tid: u32, map: &Mmap, time: u64) -> Code {
        let Mmap { ref addresses, offset, ref name, device, inode, is_shared } = *map;
        let area = Area {
            addresses: addresses.clone(),
            access: "",
            offset: offset.0,
            device,
            inode,
            name,
        };
        let code = self.files.mapped(tid, &area, sys::now().saturating_sub(time));
        if is_shared { self.files.shared(code) } else { code }
    }

    fn nameless(&self, name: &str) -> Code {
        self.files.nameless(name)
    }

    fn generated(&self, pid: u32, tid: u32, first_seen: u64, exec: Option<Exec>) -> Code {
        self.files.generated(PerfMap::of(pid, tid, first_seen, exec))
    }

    fn stack_readings(&self, tid: u32, address: u64, time: u64) -> Vec<StackReading> {
        self.stacks.readings(tid, address, time)
    }

    fn mappings(&self, tid: u32) -> Option<Space> {
        Space::read(tid, &self.files).ok()
    }

    fn wants(&self, pid: u32, path: &str) -> bool {
        self.wish.as_ref().is_none_or(|wish| wish(pid, path))
    }

    fn has_ended(&self, pid: u32) -> bool {
        !process::exists(pid)
    }
}

/// Why a recording is measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Its interval goes on.
    Checkpoint,
    /// The next interval begins.
    Cut,
    End,
}

/// What a recording is of.
pub struct Subject {
    pub scope: Scope,
    pub command: Vec<String>,
    pub wish: Option<Wish>,
    pub files: Files,
    pub filter: FunctionFilter,
}

pub struct Recorder<C> {
    pub counters: C,
    pub(super) source: Source,
    /// For waits without perf.
    polled_waits: Option<PolledWaits>,
    pub clocks: Clocks,
    pub files: Files,
    pub(super) filter: FunctionFilter,
    options: Options,
    scope: Scope,
    pub(super) model: Model,
    /// The processes that the daemon samples.
    pub(super) followed: HashSet<u32>,
    /// The daemon samples each process that it wants, and not only those with calls to count.
    pub(super) samples_all: bool,
    /// The schedule of the present interval.
    schedule: Schedule,
    /// From the monotonic clock to the time since 1970, when the recording began.
    to_unix: u64,
    /// Up to when the model has got.
    replayed: u64,
    /// When counting ended.
    pub stopped: u64,
    /// What had been lost when the interval began, and how many records when we last looked.
    earlier: Losses,
    lost_records: u64,
}

impl<C: Counters> Recorder<C> {
    pub fn new(subject: Subject, options: &Options, counters: C, mut source: Source) -> Self {
        let Subject { scope, command, wish, files, filter } = subject;
        let run = Run {
            command,
            host: sys::host_name(),
            cpus: super::cpu::online(),
            frequency: source.frequency(options.frequency),
            sampler: source.name().into(),
            has_waits: options.waits,
            timed: options.timed.patterns.clone(),
            regions: options.copying.regions.patterns.clone(),
            lists_chosen: !options.chosen.is_empty(),
            // A timed function is counted too.
            chosen: if options.chosen.is_empty() {
                Vec::new()
            } else {
                [&options.chosen[..], &options.timed.patterns].concat()
            },
            ..Run::default()
        };
        let measurements = Measurements::new(run, source.period_ns());
        let has_perf = source.perf().is_some();
        let _nameless = ["[kernel]", "[unknown]", NO_STACK].map(|name| files.nameless(name));
        let host =
            ThisMachine { files: files.clone(), wish, stacks: StackWatch::default(), _nameless };
        let settings = Settings { scope, engine: options.engine, filter: filter.clone(), has_perf };
        let mut recorder = Recorder {
            model: Model::new(host, settings, measurements),
            followed: HashSet::new(),
            samples_all: false,
            clocks: Clocks::new(scope),
            options: options.clone(),
            schedule: Schedule::from(0),
            to_unix: sys::unix_now().wrapping_sub(sys::now()),
            replayed: 0,
            stopped: u64::MAX,
            earlier: Losses::default(),
            lost_records: 0,
            polled_waits: (options.waits && !has_perf).then(PolledWaits::default),
            counters,
            source,
            files,
            filter,
            scope,
        };
        recorder.begin();
        recorder
    }

    /// Has the recording's time run from now.
    pub fn begin(&mut self) {
        self.begin_at(sys::now());
    }

    fn begin_at(&mut self, time: u64) {
        self.schedule = Schedule::from(time);
        self.model.begin(time);
    }

    /// Samples the process, and all that it goes on to start.
    pub fn follow(&mut self, pid: u32) -> Result<()> {
        self.source.perf().map_or(Ok(()), |perf| perf.follow(pid)).context("cannot sample it")?;
        self.polled_waits.iter_mut().for_each(|waits| waits.follow(pid));
        if self.scope == Scope::Machine && self.followed.insert(pid) {
            self.counters.log().add(pid, EngineEvent::Followed);
        }
        Ok(())
    }

    pub(super) fn unfollow(&mut self, pid: u32) {
        self.followed.remove(&pid);
        self.source.perf().into_iter().for_each(|perf| perf.forget(pid));
    }

    /// How long it is until [`Recorder::tick`] is due.
    pub fn until_tick(&self) -> Duration {
        self.schedule.wait(sys::now())
    }

    /// Deals with all that has happened.
    pub fn tick(&mut self) {
        let now = sys::now();
        if self.schedule.on_tick(now) {
            let cpu_ns = sys::own_cpu_ns();
            self.collect(Scan::Slice);
            self.counters.log().add(WHOLE_RUN, EngineEvent::AllRead);
            self.schedule.on_reading(now, sys::own_cpu_ns() - cpu_ns);
        } else {
            self.collect(Scan::Ended);
        }
        self.replay(now - SLACK_NS, self.stopped);
        self.peek();
        for pid in self.model.commands_due(now, COMMANDS_IN_A_TICK) {
            self.read_command(pid);
        }
    }

    /// Brings the model up to now, for a question about the present.
    pub fn catch_up(&mut self) {
        std::thread::sleep(Duration::from_nanos(SLACK_NS));
        self.replay(sys::now() - SLACK_NS, self.stopped);
    }

    pub(super) fn read_command(&mut self, pid: u32) {
        if let Some(line) = CommandLine::of(pid, self.scope == Scope::Machine) {
            self.counters.log().add(pid, EngineEvent::CommandLine(line));
        }
    }

    /// Reads the stacks of the sleeping threads that the kernel has given none for.
    fn peek(&mut self) {
        let peek = |(pid, tid)| {
            let (since, (top, instruction, stack)) = (sys::now(), asleep::peek(tid)?);
            let stack = Box::new(Sample::peeked(top, instruction, stack));
            let what = PerfEvent::Wait(WaitEvent::Peeked { since, stack });
            Some(Event { time: sys::now(), pid, tid, what })
        };
        let needs_calls = self.scope == Scope::Machine && !self.samples_all;
        let sleepers = self.model.sleepers(sys::now(), PEEKS_IN_A_TICK, needs_calls);
        self.model.add(sleepers.into_iter().filter_map(peek).collect(), Vec::new());
    }

    fn collect(&mut self, scan: Scan) {
        for pid in self.counters.collect(scan, self.replayed) {
            self.unfollow(pid);
        }
    }

    pub fn replay(&mut self, time: u64, horizon: u64) {
        let mut events = self.source.take();
        if let Some(waits) = &mut self.polled_waits {
            for Timed { pid, event, .. } in &self.counters.log().0 {
                if let EngineEvent::WillExec(_) = event {
                    waits.follow(*pid);
                }
            }
            events = waits.complete(events);
            events.extend(waits.poll());
        }
        self.model.add(events, std::mem::take(&mut self.counters.log().0));
        self.replayed = time;
        for (pid, what) in self.model.advance(time, horizon) {
            if self.scope == Scope::Machine {
                self.keep_sampling(pid, what);
            }
            self.counters.follow_up(pid, what);
        }
    }

    /// Keeps the daemon's samples to the processes that it profiles.
    fn keep_sampling(&mut self, pid: u32, what: FollowUp) {
        let is_to_follow = match what {
            FollowUp::Executed { .. } => return self.clocks.forget(pid),
            FollowUp::Born { parent, .. } => {
                self.clocks.forget(pid);
                // The kernel has sampled it from its birth, unless its parent was followed only later.
                let inherits = self.samples_all && self.followed.contains(&parent);
                self.followed.extend(inherits.then_some(pid));
                inherits
            }
            FollowUp::MainThreadEnded => {
                let now = sys::now();
                if process::live_thread(pid).is_none() {
                    self.counters.log().add_at(now, pid, EngineEvent::Gone);
                    self.unfollow(pid);
                }
                false
            }
            FollowUp::Wanted => self.samples_all,
            FollowUp::Loaded => process::is_live(pid),
            FollowUp::Stripped | FollowUp::Busy | FollowUp::Unwanted | FollowUp::Stale => false,
        };
        if is_to_follow {
            self.follow(pid).or_log("follow a process");
        }
    }

    /// For a process that the daemon wants.
    fn has_profile(&self, pid: u32) -> bool {
        self.samples_all || self.counters.has(pid)
    }

    /// Brings the model up to now, with every call. Returns all that has been lost.
    fn gather(&mut self) -> Losses {
        self.tick();
        for pid in self.model.running_processes() {
            if self.scope != Scope::Machine || self.has_profile(pid) && self.clocks.has_run(pid) {
                self.read_command(pid);
            }
        }
        let collected = sys::now();
        self.collect(Scan::All);
        self.source.perf().into_iter().for_each(|perf| perf.survey_waits());
        let losses = self.source.losses();
        // A launched program that is on a CPU with no clock still has rings for its records there.
        let late_cpus = if self.scope == Scope::Launched { 0 } else { losses.late_cpus };
        let lost_records = self.source.perf().map_or(0, |_| losses.records + late_cpus);
        if std::mem::replace(&mut self.lost_records, lost_records) < lost_records {
            self.counters.log().add(WHOLE_RUN, EngineEvent::RecordsLost);
        }
        self.replay(sys::now() + 1, collected.min(self.stopped));
        self.model.forget_before(collected);
        losses
    }

    /// All that has happened since the interval began.
    pub fn measure(&mut self, occasion: Occasion) -> Measurements {
        let (now, all_losses, cuts) = (sys::now(), self.gather(), occasion == Occasion::Cut);
        let mut outcome = match occasion {
            Occasion::Checkpoint => self.model.so_far(now),
            Occasion::Cut => self.model.cut(now),
            Occasion::End => self.model.finish(now),
        };
        let Outcome { measurements, latest, .. } = &mut outcome;
        latest.retain(|id| {
            self.scope != Scope::Machine || self.has_profile(measurements.processes[id.index()].pid)
        });
        self.clocks.settle(&mut outcome, cuts);

        let (mut measurements, losses) = (outcome.measurements, all_losses.since(self.earlier));
        let (run, began) = (&mut measurements.run, self.schedule.axis.began);
        // Running processes went on while they were read, and their samples and clocks have that time.
        let now = if self.scope == Scope::Attached && !cuts { sys::now() } else { now };
        measurements.axis.reach(now);
        (run.wall_ns, run.started_unix_ns) =
            (now - began, sys::unix_now().saturating_sub(sys::now() - began));
        (run.lost_samples, run.throttles) = (losses.samples, losses.throttles);
        for row in &mut measurements.processes {
            // Only the daemon writes one process into several profiles.
            row.first_seen = if self.scope == Scope::Machine {
                row.first_seen.wrapping_add(self.to_unix)
            } else {
                0
            };
        }
        crosscheck::check(&mut measurements, &self.files, &self.filter);
        if self.scope == Scope::Launched && self.options.engine != Engine::Uprobe {
            crosscheck::check_threads(&mut measurements);
        }
        notes::about_samples(
            &mut measurements,
            &self.source,
            losses,
            self.scope,
            self.options.engine,
        );
        if cuts {
            self.earlier = all_losses;
            self.begin_at(now);
        }
        measurements
    }

    pub fn gmon_modules(&self) -> GmonModules {
        GmonModules::new(&self.options, &self.files)
    }

    pub fn draft(
        &self,
        mut measurements: Measurements,
        notes: impl IntoIterator<Item = Note>,
    ) -> Draft {
        measurements.caveats.notes.extend(notes);
        Draft::new(measurements, &self.options, self.scope, &self.filter, &self.files)
    }
}
