//! The thread that follows the processes, and hands over what they have done at each cut.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tracing::{debug, warn};

use super::config::{Config, Method};
use super::exec_gate::{ExecGate, Need, Policy, Ticket};
use super::filter::Filter;
use super::metrics::Series;
use super::skipped::Skipped;
use crate::elf::Stamp;
use crate::recording::{Census, Draft, Machine, Programs};
use crate::sys::{OrLog, open_regular};
use crate::target::command::Program;
use crate::target::held_exec::HeldExec;
use crate::target::process;

/// How soon the log names a program that is skipped.
const LOOK_FOR_SKIPPED: Duration = Duration::from_secs(2);

/// What each program has done since the last cut, by its path.
pub type Drafts = Vec<(String, Draft)>;

pub enum Request {
    Exec(Ticket),
    /// An exec that needs only samples, and has not waited for us.
    Passed(HeldExec),
    Cut(oneshot::Sender<Result<Drafts>>),
    /// Cuts, and goes on with these settings. After an error nothing has changed.
    Reload(Box<Config>, oneshot::Sender<Result<Drafts>>),
    Census(oneshot::Sender<Overview>),
    /// The series of the chosen and the timed functions, up to now.
    Series(oneshot::Sender<Series>),
    /// Lets the processes go, and cuts for the last time.
    Stop(oneshot::Sender<Result<Drafts>>),
}

pub struct Overview {
    pub census: Census,
    pub skipped: Vec<String>,
}

pub struct Recorder {
    machine: Machine,
    method: Method,
    filter: Arc<RwLock<Filter>>,
    gate: ExecGate,
    series: Series,
    skipped: Skipped,
    /// When we last looked for skipped programs.
    looked: Instant,
}

fn open_machine(method: &Method, filter: &Arc<RwLock<Filter>>) -> Result<Machine> {
    let filter = Arc::clone(filter);
    let wish = move |pid, path: &str| {
        filter.read().unwrap_or_else(PoisonError::into_inner).takes(pid, path) == Some(true)
    };
    Machine::open(&method.options()?, method.programs, wish)
}

impl Recorder {
    /// Returns once the running processes have been taken in, and new ones are held.
    pub fn open(config: &Config, gate: ExecGate) -> Result<Recorder> {
        let filter = Arc::new(RwLock::new(config.filter.clone()));
        let mut machine = open_machine(&config.method, &filter)?;
        gate.set(Some(Policy { filter: config.filter.clone(), roots: machine.roots()? }))?;
        let mut recorder = Recorder {
            machine,
            method: config.method.clone(),
            filter,
            gate,
            series: Series::default(),
            skipped: Skipped::default(),
            looked: Instant::now(),
        };
        recorder.survey();
        Ok(recorder)
    }

    /// Takes in the processes that run already, and lets go of those that no longer pass.
    fn survey(&mut self) {
        let (filter, mut seen) =
            (self.filter.read().unwrap_or_else(PoisonError::into_inner).clone(), HashSet::new());
        // The second round finds those that were forked by one that had no probes yet.
        for pid in [(); 2].iter().flat_map(|()| process::all()).filter(|&pid| seen.insert(pid)) {
            let path = process::live_thread(pid).and_then(|tid| process::executable_path(tid).ok());
            let is_wanted = path.as_ref().is_some_and(|path| filter.takes(pid, path) == Some(true));
            if let Err(error) = self.machine.reconsider(pid, is_wanted) {
                warn!(pid, program = ?path.unwrap_or_default(), error = ?format!("{error:#}"), "cannot count calls");
            }
        }
    }

    /// What is measured is built into a machine's perf events and plans, so a change takes a new one.
    fn reload(&mut self, config: &Config) -> Result<Drafts> {
        let is_new_method = config.method != self.method;
        let mut next =
            is_new_method.then(|| open_machine(&config.method, &self.filter)).transpose()?;
        let roots = next.as_mut().unwrap_or(&mut self.machine).roots()?;
        self.gate.set(Some(Policy { filter: config.filter.clone(), roots }))?;
        let activity = self.machine.activity();
        if is_new_method {
            self.machine.recorder.release();
        }
        let drafts = self.cut();
        *self.filter.write().unwrap_or_else(PoisonError::into_inner) = config.filter.clone();
        self.skipped.clear();
        if let Some(next) = next {
            (self.machine, self.method) = (next, config.method.clone());
            self.machine.recorder.begin();
        }
        self.survey();
        if is_new_method {
            self.machine.admit_gap_since(activity);
        }
        Ok(drafts)
    }

    fn prepare(&mut self, ticket: &mut Ticket) -> Result<()> {
        let (exec, files) = (&ticket.exec, self.machine.recorder.files.clone());
        let file = open_regular(&ticket.file)?;
        if Stamp::of(&file.metadata()?) != exec.stamp {
            // It has been let go, and another exec has its descriptor.
            return Ok(());
        }
        // A script goes on to its interpreter. The kernel also asks before it maps a program's loader.
        let code = files.open(file.try_clone()?, exec.path.clone());
        let Some(code) = code.ok().filter(|code| !code.is_loader()) else {
            ticket.need = Some(Need::Nothing);
            return Ok(());
        };
        let samples_all = self.method.programs == Programs::All;
        let is_counted = self.machine.counts_in(&code);
        // The kernel takes our events out of a process that gains privileges, so that is caught later.
        if is_counted && !Program::of(file, exec.tid, &files)?.privileged {
            return self.machine.expect(exec, code);
        }
        if !is_counted {
            ticket.need = Some(if samples_all { Need::Samples } else { Need::Nothing });
        }
        if samples_all {
            let glibc = process::glibc_for(&code, exec.tid, &files);
            self.machine.watch(exec, code, glibc)?;
        }
        Ok(())
    }

    fn on_passed(&mut self, exec: &HeldExec) -> Result<()> {
        let files = &self.machine.recorder.files;
        // If it has not run for an interval or two, it has been closed.
        let reopen = || {
            let places = [format!("/proc/{}/exe", exec.pid), exec.path.clone()];
            let is_it = |place: &&String| {
                std::fs::metadata(place).is_ok_and(|file| Stamp::of(&file) == exec.stamp)
            };
            files.open_at(places.iter().find(is_it)?.as_ref(), exec.path.clone()).ok()
        };
        match files.with_stamp(exec.stamp).or_else(reopen) {
            Some(code) => self.machine.watch(exec, code, Vec::new()),
            None => self.machine.recorder.follow(exec.pid),
        }
    }

    fn look_for_skipped(&mut self) {
        self.looked = Instant::now();
        if self.method.programs == Programs::Pg {
            self.skipped.update(self.machine.programs());
        }
    }

    fn cut(&mut self) -> Drafts {
        self.look_for_skipped();
        let cut = self.machine.cut();
        self.series.add(cut.tallies, Instant::now());
        cut.drafts
    }

    /// Returns whether to go on.
    fn answer(&mut self, request: Request) -> bool {
        match request {
            Request::Exec(mut ticket) if Instant::now() < ticket.deadline => {
                if let Err(error) = self.prepare(&mut ticket) {
                    debug!(pid = ticket.exec.pid, error = ?format!("{error:#}"), "cannot prepare for an exec")
                }
            }
            Request::Exec(_) => {}
            Request::Passed(exec) => drop(self.on_passed(&exec).or_log("follow an exec")),
            Request::Cut(reply) => drop(reply.send(Ok(self.cut()))),
            Request::Reload(config, reply) => drop(reply.send(self.reload(&config))),
            Request::Census(reply) => {
                self.machine.recorder.catch_up();
                self.look_for_skipped();
                let skipped = self.skipped.paths();
                drop(reply.send(Overview { census: self.machine.census(), skipped }));
            }
            Request::Series(reply) => {
                self.series.add(self.machine.tally(), Instant::now());
                drop(reply.send(self.series.clone()));
            }
            Request::Stop(reply) => {
                self.gate.set(None).or_log("open the gate");
                self.machine.recorder.release();
                drop(reply.send(Ok(self.cut())));
                return false;
            }
        }
        true
    }

    pub fn run(mut self, requests: &Receiver<Request>) {
        /// More than this would keep the samples waiting.
        const MOST_AT_ONCE: usize = 1024;
        loop {
            let first = match requests.recv_timeout(self.machine.recorder.until_tick()) {
                Ok(request) => Some(request),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            // The model must hear of an exec from the gate before it does from perf.
            for request in first.into_iter().chain(requests.try_iter().take(MOST_AT_ONCE)) {
                if !self.answer(request) {
                    return;
                }
            }
            if self.machine.recorder.until_tick().is_zero() {
                self.machine.recorder.tick();
            }
            if self.looked.elapsed() >= LOOK_FOR_SKIPPED {
                self.look_for_skipped();
            }
        }
    }
}

/// Sends a request, and waits for its answer.
pub async fn ask<T>(
    recorder: &Sender<Request>,
    request: impl FnOnce(oneshot::Sender<T>) -> Request,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    // If this fails, so does the wait for the answer.
    let _ = recorder.send(request(reply));
    answer.await.ok().context("the recorder's thread has ended")
}
