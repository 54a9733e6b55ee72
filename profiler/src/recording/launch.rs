//! Recording a command that arcprof runs.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::cpu::Accounts;
use super::draft::{CHECKPOINT, Checkpoints, Draft, with_checkpoints};
use super::notes::Circumstances;
use super::stragglers::{self, Stragglers};
use super::timeline::{Scope, Timeline};
use super::{Options, SLACK_NS, TICK};
use crate::count::{Engine, FollowUp, FunctionFilter, LaunchedCounters};
use crate::profile::Profile;
use crate::sample::{self, Sampler, Subject};
use crate::sys;
use crate::sys::account::Account;
use crate::sys::signals::Signals;
use crate::sys::spawn::{self, Child};
use crate::sys::wait::{Change, next_change};
use crate::target::command::{CannotRun, Command};
use crate::target::files::Files;
use crate::target::job::Job;

/// A program that waits to be run. Dropping this ends it before it has done anything.
pub struct Launch {
    options: Options,
    filter: FunctionFilter,
    command: Command,
    files: Files,
    signals: Signals,
    child: Child,
    counters: LaunchedCounters,
    /// Or why there is none.
    sampler: Result<Sampler, String>,
}

impl Launch {
    /// Must come before any thread is started. With `keeps_code`, no program's calls are rewritten.
    pub fn prepare(
        words: Vec<OsString>,
        account: Option<&Account>,
        options: Options,
        keeps_code: bool,
    ) -> Result<Launch> {
        let (files, filter) = (Files::default(), options.filter());
        let (command, descriptors, mut counters, sampler) = std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().spawn_scoped(scope, sample::warm_up);
            let command = Command::find(words, account, &files)?;
            sample::check_frequency(options.frequency)?;
            // Each CPU takes four descriptors.
            let descriptors = sys::raise_descriptor_limit()?;
            let counters = LaunchedCounters::new(options.engine, &filter, keeps_code, &files)?;
            if let Some(program) = command.program.as_ref().filter(|_| counters.makes_stubs()) {
                let code = program.code.clone();
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || _ = code.calls());
            }
            let sampler = Sampler::open(options.frequency, Subject::Child);
            anyhow::Ok((
                command,
                descriptors,
                counters,
                sampler.map_err(|error| sample::explain(&error)),
            ))
        })?;
        if let (Err(why), Engine::Uprobe | Engine::None) = (&sampler, options.engine) {
            let remedy = "The inline engine counts calls without it.";
            return Err(anyhow!("{why}\n  {remedy}")).context("cannot sample");
        }

        let signals = Signals::take_over()?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut setting = counters.launch(command.program.as_ref())?;
        if let Some(account) = account {
            setting.environment = account.introduce(setting.environment)?;
        }
        let text = |word: &OsStr| CString::new(word.as_bytes());
        let arguments: Vec<_> =
            command.words.iter().map(|word| text(word)).collect::<Result<_, _>>()?;
        let (path, agent) =
            (text(command.path.as_os_str())?, setting.agent.as_ref().map(AsFd::as_fd));
        let child = spawn::suspended(
            &path,
            &arguments,
            &setting.environment,
            agent,
            signals.inherited,
            account,
        )
        .context("cannot start a process")?;
        // The program gets the limit that we were given.
        let [current, maximum] = [descriptors.0, descriptors.1].map(Some);
        prlimit(Pid::from_raw(child.pid as i32), Resource::Nofile, Rlimit { current, maximum })?;
        counters.adopt(child.pid, command.program.as_ref())?;
        Ok(Launch { options, filter, command, files, signals, child, counters, sampler })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid
    }

    /// Runs the program. `checkpoint` gets the profile so far, now and then, on another thread.
    pub fn run(mut self, checkpoint: impl FnMut(&Profile) + Send) -> Result<Profile> {
        let job = Job::new(self.child.pid);
        if let Ok(sampler) = &mut self.sampler {
            sampler.follow(self.child.pid).context("cannot start sampling")?;
        }
        with_checkpoints(checkpoint, |checkpoints| {
            Supervisor::start(self, job)?.supervise(checkpoints)
        })
    }
}

/// A recording whose program runs.
struct Supervisor {
    recording: Launch,
    job: Job,
    stragglers: Stragglers,
    timeline: Timeline,
    accounts: Accounts,
    started: u64,
}

impl Supervisor {
    fn start(mut recording: Launch, job: Job) -> Result<Supervisor> {
        let words = recording.command.words.iter().map(|word| word.to_string_lossy().into_owned());
        let measurements =
            recording.options.measurements(words.collect(), recording.sampler.as_ref().ok());
        let timeline = Timeline::new(&recording.files, Scope::Launched, measurements);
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

    fn supervise(mut self, checkpoints: &mut Checkpoints) -> Result<Draft> {
        let mut last_tick = self.started;
        while self.attend() {
            let now = sys::now();
            if now - last_tick < TICK.as_nanos() as u64 {
                continue;
            }
            last_tick = now;
            if self.job.status.is_some()
                && !self.stragglers.are_worth_waiting_for(&self.recording.files)
            {
                break;
            }
            if !checkpoints.offer(|| self.draft(None, Some(CHECKPOINT.into()))) {
                self.catch_up(now - SLACK_NS);
            }
        }
        if let Some(error) = self.recording.child.exec_error() {
            return Err(CannotRun::exec_failed(&self.recording.command.words[0], &error).into());
        }
        let note = stragglers::note(&self.recording.files);
        Ok(self.draft(self.job.status, note))
    }

    /// Waits a tick at most, and deals with whoever needs us. Returns false once no process is left.
    fn attend(&mut self) -> bool {
        let Launch { signals, counters, .. } = &mut self.recording;
        let descriptors = counters.descriptors().into_iter().chain([signals.descriptor()]);
        let _ = poll(
            &mut Vec::from_iter(descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN))),
            TICK.as_millis() as u16,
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
        let Launch { counters, sampler, .. } = &mut self.recording;
        counters.collect(false);
        let events = sampler.as_ref().map(Sampler::take).unwrap_or_default();
        self.timeline.add(events, std::mem::take(&mut counters.log.findings));
        let loads =
            self.timeline.advance(time).into_iter().filter(|(_, it)| *it == FollowUp::Loaded);
        loads.for_each(|(pid, _)| counters.on_load(pid));
    }

    fn draft(&mut self, exit_status: Option<u32>, note: Option<String>) -> Draft {
        let wall_ns = sys::now() - self.started;
        self.recording.counters.collect(true);
        self.catch_up(sys::now());
        let mut snapshot = self.timeline.snapshot();
        self.accounts.settle(&mut snapshot);

        let Launch { options, filter, command, files, counters, sampler, .. } = &self.recording;
        let losses = sampler.as_ref().map(Sampler::losses).unwrap_or_default();
        let mut measurements = snapshot.measurements;
        (measurements.run.wall_ns, measurements.run.exit_status) = (wall_ns, exit_status);
        measurements.run.notes.extend(note);
        measurements.note_losses(losses, &counters.log);
        let circumstances = Circumstances {
            engine: options.engine,
            was_launched: true,
            reach: sampler.as_ref().map(|sampler| sampler.reach).map_err(String::clone),
            losses,
            missed: Vec::new(),
            program: command.program.as_ref().map(|program| program.code.clone()),
        };
        Draft::new(measurements, circumstances, filter, files)
    }
}
