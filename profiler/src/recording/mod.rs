//! One recording's life, from a command to its profile.

mod cpu;
mod measurements;
mod notes;
mod stragglers;
mod timeline;
mod unwind;

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use cpu::Accounts;
use measurements::Measurements;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use notes::Circumstances;
use stragglers::Stragglers;
use timeline::Timeline;

use crate::count::{Counters, Engine};
use crate::profile::{Profile, Run};
use crate::sample::{self, Sampler};
use crate::symbolize::Lines;
use crate::sys;
use crate::sys::signals::Signals;
use crate::sys::spawn::{self, Child};
use crate::sys::wait::{Change, next_change};
use crate::target::command::{CannotRun, Command};
use crate::target::files::Files;
use crate::target::job::Job;

const TICK_MS: u16 = 50;
/// How long after its timestamp a record may reach its ring.
const SLACK_NS: u64 = 5_000_000;
/// The time between checkpoints doubles from the first of these to the second.
const CHECKPOINT_NS: (u64, u64) = (2_000_000_000, 60_000_000_000);

#[derive(Clone, Copy)]
pub struct Options {
    pub frequency: u32,
    pub engine: Engine,
}

/// A program that waits to be run. Dropping this ends it before it has done anything.
pub struct Recording {
    options: Options,
    command: Command,
    files: Files,
    signals: Signals,
    child: Child,
    counters: Counters,
    /// Or why there is none.
    sampler: Result<Sampler, String>,
}

/// A profile that has yet to be symbolized.
type Draft = (Measurements, Circumstances);

impl Recording {
    /// Must come before any thread is started.
    pub fn prepare(words: Vec<OsString>, options: Options) -> Result<Recording> {
        let files = Files::default();
        let command = Command::find(words, &files)?;
        sample::check_frequency(options.frequency)?;
        let mut counters = Counters::new(options.engine, &files)?;
        let sampler = Sampler::open(options.frequency).map_err(|error| sample::explain(&error));
        if let (Err(why), Engine::Uprobe | Engine::None) = (&sampler, options.engine) {
            let remedy = "The inline engine counts calls without it.";
            return Err(anyhow!("{why}\n  {remedy}")).context("cannot sample");
        }

        let signals = Signals::take_over()?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let launch = counters.launch(command.program.as_ref())?;
        let text = |word: &OsStr| CString::new(word.as_bytes());
        let arguments: Vec<_> =
            command.words.iter().map(|word| text(word)).collect::<Result<_, _>>()?;
        let (path, agent) =
            (text(command.path.as_os_str())?, launch.agent.as_ref().map(AsFd::as_fd));
        let child =
            spawn::suspended(&path, &arguments, &launch.environment, agent, signals.inherited)
                .context("cannot start a process")?;
        // Only now, so that the program keeps the limit that it was given.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        counters.adopt(child.pid, command.program.as_ref())?;
        Ok(Recording { options, command, files, signals, child, counters, sampler })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid
    }

    /// Runs the program. `checkpoint` gets the profile so far, now and then, on another thread.
    pub fn run(mut self, mut checkpoint: impl FnMut(&Profile) + Send) -> Result<Profile> {
        let job = Job::new(self.child.pid);
        if let Ok(sampler) = &mut self.sampler {
            sampler.start(self.child.pid).context("cannot start sampling")?;
        }
        let (files, (drafts, inbox)) = (self.files.clone(), mpsc::sync_channel::<(Draft, bool)>(0));
        // Symbolizing a large program takes seconds, in which its processes must not wait for us.
        let write = move || {
            let mut lines = Lines::default();
            inbox.into_iter().find_map(|((measurements, circumstances), is_last)| {
                let mut profile = measurements.into_profile(&files, &mut lines);
                circumstances.annotate(&mut profile);
                if is_last {
                    return Some(profile);
                }
                checkpoint(&profile);
                None
            })
        };
        std::thread::scope(|scope| {
            let writer =
                std::thread::Builder::new().name("writer".into()).spawn_scoped(scope, write)?;
            let last = Supervisor::start(self, job)?
                .supervise(|draft| drop(drafts.try_send((draft, false))));
            let sent = last.map(|draft| drop(drafts.send((draft, true))));
            drop(drafts);
            sent?;
            writer.join().ok().flatten().context("cannot make the profile")
        })
    }
}

/// A recording whose program runs.
struct Supervisor {
    recording: Recording,
    job: Job,
    stragglers: Stragglers,
    timeline: Timeline,
    accounts: Accounts,
    started: u64,
}

impl Supervisor {
    fn start(mut recording: Recording, job: Job) -> Result<Supervisor> {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
        let mut measurements = Measurements::default();
        measurements.run = Run {
            command: recording
                .command
                .words
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            host: sys::host_name(),
            started_unix_ns: since_1970.as_nanos() as u64,
            ..Run::default()
        };
        if let Ok(sampler) = &recording.sampler {
            measurements.period_ns = sampler.period_ns;
            measurements.run.frequency = recording.options.frequency;
        }
        let timeline = Timeline::new(&recording.files, measurements);
        let (accounts, started) = (Accounts::now(), sys::now());
        recording.child.release().context("cannot start the program")?;
        Ok(Supervisor {
            recording,
            job,
            stragglers: Stragglers::default(),
            timeline,
            accounts,
            started,
        })
    }

    fn supervise(mut self, mut checkpoint: impl FnMut(Draft)) -> Result<Draft> {
        let (mut last_tick, mut last_checkpoint, mut interval) =
            (self.started, self.started, CHECKPOINT_NS.0);
        while self.attend() {
            let now = sys::now();
            if now - last_tick < u64::from(TICK_MS) * 1_000_000 {
                continue;
            }
            last_tick = now;
            if self.job.status.is_some()
                && !self.stragglers.are_worth_waiting_for(&self.recording.files)
            {
                break;
            }
            if now - last_checkpoint < interval {
                self.catch_up(now - SLACK_NS);
                continue;
            }
            (last_checkpoint, interval) = (now, (2 * interval).min(CHECKPOINT_NS.1));
            let note = "This is a checkpoint: the program was still running when it was written.";
            checkpoint(self.draft(None, Some(note.into())));
        }
        if let Some(error) = self.recording.child.exec_error() {
            return Err(CannotRun::exec_failed(&self.recording.command.words[0], &error).into());
        }
        let note = stragglers::note(&self.recording.files);
        Ok(self.draft(self.job.status, note))
    }

    /// Waits a tick at most, and deals with whoever needs us. Returns false once no process is left.
    fn attend(&mut self) -> bool {
        let Recording { signals, counters, .. } = &mut self.recording;
        let descriptors = counters.descriptors().into_iter().chain([signals.descriptor()]);
        let _ = poll(
            &mut Vec::from_iter(descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN))),
            TICK_MS,
        );
        while let Some(signal) = signals.next() {
            self.job.relay(&signal);
            self.stragglers.on_signal(signal.ssi_signo as i32, self.job.status.is_some());
        }
        // Bounded, so that a storm of traps can't starve the rest.
        for _ in 0..1000 {
            match next_change() {
                Err(_) => return false,
                Ok(None) => break,
                Ok(Some((tid, Change::Ended(status)))) => {
                    counters.on_end(tid);
                    self.job.on_end(tid, status);
                }
                Ok(Some((tid, Change::Trapped { signal, event })))
                    if !counters.on_trap(tid, signal, event) => {}
                Ok(Some((tid, _))) => self.job.on_stop(tid),
            }
        }
        counters.serve();
        true
    }

    fn catch_up(&mut self, time: u64) {
        let Recording { counters, sampler, .. } = &mut self.recording;
        counters.collect(false);
        let events = sampler.as_ref().map(Sampler::take).unwrap_or_default();
        self.timeline.add(events, std::mem::take(&mut counters.log.findings));
        self.timeline.advance(time);
    }

    fn draft(&mut self, exit_status: Option<u32>, note: Option<String>) -> Draft {
        let wall_ns = sys::now() - self.started;
        self.recording.counters.collect(true);
        self.catch_up(sys::now());
        let mut snapshot = self.timeline.snapshot();
        self.accounts.settle(&mut snapshot);

        let Recording { options, command, files, counters, sampler, .. } = &self.recording;
        let losses = sampler.as_ref().map(Sampler::losses).unwrap_or_default();
        let mut measurements = snapshot.measurements;
        measurements.run = Run {
            wall_ns,
            exit_status,
            engines: snapshot.engines.into_iter().map(Engine::name).collect(),
            lost_samples: losses.samples,
            throttles: losses.throttles,
            lost_calls: counters.log.lost_calls,
            calls_missing: counters.log.calls_missing,
            notes: note.into_iter().chain(counters.log.notes.iter().cloned()).collect(),
            ..measurements.run
        };
        let circumstances = Circumstances {
            engine: options.engine,
            reach: sampler.as_ref().map(|sampler| sampler.reach).map_err(String::clone),
            lost_records: losses.records,
            missed: snapshot.missed.into_iter().map(|id| files.get(id)).collect(),
            program: command.program.as_ref().map(|program| program.code.clone()),
        };
        (measurements, circumstances)
    }
}
