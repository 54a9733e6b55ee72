//! The one recorder behind `record`, `top` and the daemon: it carries events from the kernel and the
//! engines to the model, and the model's follow-ups back.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::cpu::Clocks;
use super::{Draft, Options, crosscheck, notes};
use crate::count::Counters;
use crate::instrument::FunctionFilter;
use crate::profile::Run;
use crate::replay::{
    Cause, EngineEvent, FollowUp, Host, Measurements, Model, Note, Outcome, Scope, Settings,
    WHOLE_RUN,
};
use crate::sample::{Losses, Mmap, Sampler};
use crate::sys::{self, OrLog};
use crate::target::files::{Code, Files};
use crate::target::process;

/// How long after its timestamp a record may reach its ring.
const SLACK_NS: u64 = 5_000_000;

/// Whether the daemon is to record this process, which runs the program at this path.
pub type Wish = Arc<dyn Fn(u32, &str) -> bool + Send + Sync>;

struct ThisMachine {
    files: Files,
    wish: Option<Wish>,
    /// Kept open, since measurements know them by id.
    _nameless: [Code; 2],
}

impl Host for ThisMachine {
    fn file(&self, tid: u32, Mmap { addresses, name, inode, .. }: &Mmap, time: u64) -> Code {
        self.files.mapped(
            tid,
            (addresses.start, addresses.end),
            name,
            *inode,
            sys::now().saturating_sub(time),
        )
    }

    fn nameless(&self, name: &str) -> Code {
        self.files.nameless(name)
    }

    fn wants(&self, pid: u32, path: &str) -> bool {
        self.wish.as_ref().is_none_or(|wish| wish(pid, path))
    }

    fn has_ended(&self, pid: u32) -> bool {
        !process::exists(pid)
    }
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
    /// Or why there is none.
    sampler: Result<Sampler, Cause>,
    pub clocks: Clocks,
    pub files: Files,
    filter: FunctionFilter,
    options: Options,
    scope: Scope,
    model: Model,
    /// When the interval began.
    began: u64,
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
    pub fn new(
        subject: Subject,
        options: &Options,
        counters: C,
        sampler: Result<Sampler, Cause>,
    ) -> Self {
        let Subject { scope, command, wish, files, filter } = subject;
        let run = Run {
            command,
            host: sys::host_name(),
            frequency: sampler.as_ref().map_or(0, |_| options.frequency),
            chosen: options.chosen.clone(),
            ..Run::default()
        };
        let measurements = Measurements::new(run, sampler.as_ref().map_or(0, |it| it.period_ns));
        let _nameless = ["[kernel]", "[unknown]"].map(|name| files.nameless(name));
        let host = ThisMachine { files: files.clone(), wish, _nameless };
        let settings = Settings {
            scope,
            engine: options.engine,
            filter: filter.clone(),
            has_perf: sampler.is_ok(),
        };
        Recorder {
            model: Model::new(host, settings, measurements),
            clocks: Clocks::new(scope),
            options: options.clone(),
            began: sys::now(),
            to_unix: sys::unix_now().wrapping_sub(sys::now()),
            replayed: 0,
            stopped: u64::MAX,
            earlier: Losses::default(),
            lost_records: 0,
            counters,
            sampler,
            files,
            filter,
            scope,
        }
    }

    /// Has the recording's time run from now.
    pub fn begin(&mut self) {
        self.began = sys::now();
    }

    /// Samples the process, and all that it goes on to start.
    pub fn follow(&mut self, pid: u32) -> Result<()> {
        self.sampler
            .as_mut()
            .map_or(Ok(()), |sampler| sampler.follow(pid))
            .context("cannot sample it")
    }

    /// Deals with all that has happened. To be called every [`TICK`](super::TICK).
    pub fn tick(&mut self) {
        let time = sys::now() - SLACK_NS;
        self.collect(false);
        self.replay(time, self.stopped);
    }

    fn collect(&mut self, all: bool) {
        let gone = self.counters.collect(all, self.replayed);
        if let Ok(sampler) = &mut self.sampler {
            gone.into_iter().for_each(|pid| sampler.forget(pid));
        }
    }

    pub fn replay(&mut self, time: u64, horizon: u64) {
        let events = self.sampler.as_ref().map(Sampler::take).unwrap_or_default();
        self.model.add(events, std::mem::take(&mut self.counters.log().0));
        self.replayed = time;
        for (pid, what) in self.model.advance(time, horizon) {
            match what {
                _ if self.scope != Scope::Machine => {}
                FollowUp::Executed { .. } | FollowUp::Born { .. } => self.clocks.forget(pid),
                FollowUp::Loaded if process::is_live(pid) => {
                    _ = self.follow(pid).or_log("follow a process")
                }
                _ => {}
            }
            self.counters.follow_up(pid, what);
        }
    }

    /// Brings the model up to now, with every call. Returns all that has been lost.
    fn gather(&mut self) -> Losses {
        self.tick();
        let collected = sys::now();
        self.collect(true);
        let losses = self.sampler.as_ref().map(Sampler::losses).unwrap_or_default();
        // A launched program that is on a CPU with no clock still has rings for its records there.
        let late_cpus = if self.scope == Scope::Launched { 0 } else { losses.late_cpus };
        let lost_records = losses.records + late_cpus;
        if std::mem::replace(&mut self.lost_records, lost_records) < lost_records {
            self.counters.log().add(WHOLE_RUN, EngineEvent::RecordsLost);
        }
        self.replay(sys::now() + 1, collected.min(self.stopped));
        self.model.forget_before(collected);
        losses
    }

    /// All that has happened since the interval began. With `cuts`, the next one begins.
    pub fn measure(&mut self, cuts: bool) -> Measurements {
        let (now, all_losses) = (sys::now(), self.gather());
        let mut outcome = if cuts { self.model.cut() } else { self.model.so_far() };
        let Outcome { measurements, latest, .. } = &mut outcome;
        latest.retain(|id| {
            self.scope != Scope::Machine
                || self.counters.has(measurements.processes[id.index()].pid)
        });
        self.clocks.settle(&mut outcome, cuts);

        let (mut measurements, losses) = (outcome.measurements, all_losses.since(self.earlier));
        let run = &mut measurements.run;
        (run.wall_ns, run.started_unix_ns) =
            (now - self.began, sys::unix_now().saturating_sub(sys::now() - self.began));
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
        let reach = self.sampler.as_ref().map(|sampler| sampler.reach);
        notes::about_samples(&mut measurements, reach, losses, self.scope, self.options.engine);
        if cuts {
            (self.earlier, self.began) = (all_losses, now);
        }
        measurements
    }

    pub fn draft(
        &self,
        mut measurements: Measurements,
        notes: impl IntoIterator<Item = Note>,
    ) -> Draft {
        measurements.caveats.notes.extend(notes);
        Draft::new(measurements, &self.options, &self.filter, &self.files)
    }
}
