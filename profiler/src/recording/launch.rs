//! Recording a command that arcprof runs.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::draft::{Checkpoints, Draft, with_checkpoints};
use super::recorder::{Occasion, Recorder, Subject};
use super::repeatable::{Start, pin_stack};
use super::source::Source;
use super::stragglers::{self, Stragglers};
use super::{Copying, Options, SamplerChoice};
use crate::count::LaunchedCounters;
use crate::instrument::FunctionFilter;
use crate::instrument::stubs::Plans;
use crate::profile::Profile;
use crate::replay::{Note, Scope};
use crate::sample;
use crate::sys::account::Account;
use crate::sys::signals::Signals;
use crate::sys::spawn::{self, Child};
use crate::sys::wait::{Change, Ending, next_change};
use crate::sys::{self, OrLog};
use crate::target::command::{CannotRun, Command, Program};
use crate::target::files::Files;
use crate::target::gmon_prefix::GmonPrefixes;
use crate::target::job::Job;
use crate::target::process;

/// A program that waits to be run. Dropping this ends it before it has done anything.
pub struct Launch {
    /// The first word of its command.
    name: OsString,
    signals: Signals,
    child: Child,
    recorder: Recorder<LaunchedCounters>,
    /// If instructions are counted.
    start: Option<Start>,
}

/// What a launch sets up while other threads warm up perf and make the plans.
struct Preparations {
    command: Command,
    filter: FunctionFilter,
    /// The soft and the hard limit on descriptors, before we raised ours.
    descriptors: (u64, u64),
    counters: LaunchedCounters,
    source: Source,
}

impl Launch {
    /// Must come before any thread is started.
    pub fn prepare(
        words: Vec<OsString>,
        account: Option<&Account>,
        mut options: Options,
    ) -> Result<Launch> {
        let files = Files::default();
        let preparations = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, sample::warm_up)
                .or_log("start a thread");
            let command = Command::find(words, account, &files)?;
            options.modules.iter_mut().for_each(|pattern| command.follow_link(pattern));
            let filter = options
                .filter(command.program.iter().map(|program| &program.code), Scope::Launched);
            if let Some(Program { code, .. }) = &command.program {
                super::timed::check_program(&options.timed, code, &files)?;
            }
            if options.sampler != SamplerChoice::Timer {
                sample::check_frequency(options.frequency)?;
            }
            // Each CPU takes four descriptors.
            let descriptors = sys::raise_descriptor_limit()?;
            let counters =
                LaunchedCounters::new(options.engine, &filter, options.has_stubs(), &files)?;
            let has_stubs =
                |program: &&Program| counters.makes_stubs() && filter.wants(&program.code);
            if let Some(Program { code, .. }) = command.program.as_ref().filter(has_stubs) {
                let plans = Arc::clone(&filter.plans);
                let mut codes = process::glibc_for(code, std::process::id(), &files);
                codes.insert(0, code.clone());
                let plan = move || {
                    for code in codes.iter().filter(|code| Plans::concern(code)) {
                        _ = plans.make(code);
                    }
                };
                std::thread::Builder::new().spawn_scoped(scope, plan).or_log("start a thread");
            }
            let source = Source::open(&options, sample::Subject::Child).context("cannot sample")?;
            anyhow::Ok(Preparations { command, filter, descriptors, counters, source })
        })?;
        let Preparations { command, filter, descriptors, mut counters, source } = preparations;
        if let Source::Timers(timers) = &source {
            counters.sample_by(timers)?;
        }

        let signals = Signals::take_over()?;
        nix::sys::prctl::set_child_subreaper(true)
            .context("cannot become the reaper of its orphans, by prctl")?;
        let mut setting = counters.launch(command.program.as_ref())?;
        if let Some(account) = account {
            setting.environment = account.introduce(setting.environment)?;
        }
        let text = |word: &OsStr| CString::new(word.as_bytes());
        let arguments: Vec<_> =
            command.words.iter().map(|word| text(word)).collect::<Result<_, _>>()?;
        let path = text(command.path.as_os_str())?;
        let agent = setting.agent.as_ref().map(AsFd::as_fd);
        let Copying { counts_instructions, keeps_addresses_random, .. } = options.copying;
        let wants_fixed_addresses = counts_instructions && !keeps_addresses_random;
        let fixed = wants_fixed_addresses.then(spawn::FixedAddresses::begin).flatten();
        let start = counts_instructions.then(|| Start {
            wants_fixed_addresses,
            has_fixed_addresses: fixed.is_some(),
            environment_bytes: setting.environment.iter().map(|text| text.count_bytes() + 1).sum(),
            has_fixed_stack: fixed.is_some()
                && pin_stack(&path, &arguments, &mut setting.environment),
        });
        let child = spawn::suspended(
            &path,
            &arguments,
            &setting.environment,
            agent,
            signals.inherited,
            account,
        )
        .context("cannot start a process")?;
        drop(fixed);
        // The program gets the limit that we were given.
        let [current, maximum] = [descriptors.0, descriptors.1].map(Some);
        prlimit(Pid::from_raw(child.pid as i32), Resource::Nofile, Rlimit { current, maximum })?;
        counters.adopt(child.pid, command.program.as_ref())?;
        let words = command.words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let subject = Subject { scope: Scope::Launched, command: words, wish: None, files, filter };
        let recorder = Recorder::new(subject, &options, counters, source);
        Ok(Launch { name: command.words[0].clone(), signals, child, recorder, start })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid
    }

    pub fn gmon_modules(&self) -> super::GmonModules {
        self.recorder.gmon_modules()
    }

    /// These fill as the program runs.
    pub fn gmon_prefixes(&self) -> GmonPrefixes {
        self.recorder.counters.gmon_prefixes()
    }

    /// Runs the program. `checkpoint` gets the profile so far, now and then, on another thread.
    pub fn run(mut self, checkpoint: impl FnMut(&Profile) + Send) -> Result<Profile> {
        let job = Job::new(self.child.pid);
        self.recorder.follow(self.child.pid)?;
        let start = self.start;
        let mut profile =
            with_checkpoints(checkpoint, |checkpoints| self.supervise(job, checkpoints))?;
        if let Some(start) = start {
            start.describe(&mut profile);
        }
        Ok(profile)
    }

    fn supervise(mut self, mut job: Job, checkpoints: &mut Checkpoints) -> Result<Draft> {
        let mut stragglers = Stragglers::default();
        if self.start.is_some() {
            checkpoints.begin_later();
        }
        self.recorder.begin();
        self.child.release().context("cannot start the program")?;
        while self.attend(&mut job, &mut stragglers) {
            if !self.recorder.until_tick().is_zero() {
                continue;
            }
            if job.status.is_some() && !stragglers.are_worth_waiting_for(&self.recorder.files) {
                break;
            }
            if !checkpoints.offer(|| self.draft(Occasion::Checkpoint, None, Some(Note::Checkpoint)))
            {
                self.recorder.tick();
            }
        }
        if let Some(error) = self.child.exec_error() {
            return Err(CannotRun::exec_failed(&self.name, &error).into());
        }
        let note = stragglers::note(&self.recorder.files);
        Ok(self.draft(Occasion::End, job.status, note))
    }

    /// Waits a tick at most, and deals with whoever needs us. Returns false once no process is left.
    fn attend(&mut self, job: &mut Job, stragglers: &mut Stragglers) -> bool {
        let wait = self.recorder.until_tick();
        let (signals, counters) = (&mut self.signals, &mut self.recorder.counters);
        let descriptors = counters.descriptors().into_iter().chain([signals.descriptor()]);
        poll(
            &mut Vec::from_iter(descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN))),
            wait.as_millis() as u16,
        )
        .or_log("wait");
        while let Some(signal) = signals.next() {
            job.relay(&signal);
            stragglers.on_signal(signal.ssi_signo as i32, job.status.is_some());
        }
        // Bounded, so that a storm of traps can't starve the rest.
        for _ in 0..1000 {
            match next_change() {
                Err(_) => return false,
                Ok(None) => break,
                Ok(Some((tid, Change::Ended(status)))) => {
                    counters.on_end(tid);
                    job.on_end(tid, status);
                }
                Ok(Some((tid, Change::Trapped { signal, event })))
                    if !counters.on_trap(tid, signal, event) => {}
                Ok(Some((tid, _))) => job.on_stop(tid),
            }
        }
        counters.serve();
        true
    }

    fn draft(&mut self, occasion: Occasion, ending: Option<Ending>, note: Option<Note>) -> Draft {
        let mut measurements = self.recorder.measure(occasion);
        measurements.run.exit_status = ending.map(|ending| ending.status);
        measurements.run.signal = ending.and_then(|ending| ending.signal);
        self.recorder.draft(measurements, note)
    }
}
