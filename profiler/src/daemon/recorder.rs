//! The thread that follows the processes, and hands over what they have done at each cut.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use tokio::sync::oneshot;
use tracing::warn;

use super::arrivals::{self, Arrivals};
use super::config::{Config, Method};
use super::exec_gate::{ExecGate, Hold, Policy, Ticket};
use super::filter::Filter;
use super::metrics::Series;
use super::skipped::Skipped;
use super::trial;
use crate::instrument::stubs::Plans;
use crate::recording::{Census, Draft, Machine, Programs};
use crate::replay::Note;
use crate::sys::OrLog;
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
    /// The process with this pid is opening its libc.
    Loading(u32, Hold),
    /// A process waits with a plugin. Dropping this says that it has been served.
    Serve(Sender<()>),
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
    requests: Sender<Request>,
    arrivals: Arrivals,
    series: Series,
    skipped: Skipped,
    /// When we last looked for skipped programs.
    looked: Instant,
    /// What the log has about the last interval's programs.
    logged: BTreeSet<(String, Note)>,
}

/// Tells the recorder whenever a process waits in `dlopen`, until nobody else has `life`.
fn watch_for_plugins(questions: &OwnedFd, life: &Weak<Plans>, recorder: &Sender<Request>) {
    const LOOK_MS: u16 = 10_000;
    while life.strong_count() > 0 {
        if poll(&mut [PollFd::new(questions.as_fd(), PollFlags::POLLIN)], LOOK_MS) == Ok(1) {
            let (served, done) = mpsc::channel();
            if recorder.send(Request::Serve(served)).is_err() {
                return;
            }
            let _ = done.recv();
            // A machine that has been replaced leaves its questions unread.
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Returns once the plans for the running processes are made.
fn open_machine(
    config: &Config,
    shared: &Arc<RwLock<Filter>>,
    requests: &Sender<Request>,
) -> Result<Machine> {
    let (Config { method, filter, .. }, shared) = (config, Arc::clone(shared));
    let wish = move |pid, path: &str| {
        shared.read().unwrap_or_else(PoisonError::into_inner).takes(pid, path) == Some(true)
    };
    let machine = Machine::open(&method.options()?, method.programs, wish)?;
    if machine.plans().are_essential() {
        let choices = method.choices.clone();
        let trial =
            move |code: &_| trial::run(code, &choices).map_err(|error| format!("{error:#}"));
        machine.plans().make_in_background(Box::new(trial));
        machine.plan_for(process::all().filter(|&pid| wanted_path(filter, pid).is_some()));

        let questions = machine.recorder.counters.descriptor().try_clone_to_owned()?;
        let (life, requests) = (Arc::downgrade(machine.plans()), requests.clone());
        let watch = move || watch_for_plugins(&questions, &life, &requests);
        std::thread::Builder::new().name("plugins".into()).spawn(watch)?;
    }
    Ok(machine)
}

/// The program of a running process, if that passes the filter.
fn wanted_path(filter: &Filter, pid: u32) -> Option<String> {
    let path = process::executable_path(process::live_thread(pid)?).ok()?;
    filter.takes(pid, &path)?.then_some(path)
}

impl Recorder {
    /// Returns once the running processes have been taken in, and new ones are held.
    pub fn open(config: &Config, gate: ExecGate, requests: Sender<Request>) -> Result<Recorder> {
        let filter = Arc::new(RwLock::new(config.filter.clone()));
        let mut machine = open_machine(config, &filter, &requests)?;
        gate.set(Some(Policy { filter: config.filter.clone(), roots: machine.roots()? }))?;
        let mut recorder = Recorder {
            machine,
            method: config.method.clone(),
            filter,
            gate,
            requests,
            arrivals: Arrivals::default(),
            series: Series::default(),
            skipped: Skipped::default(),
            looked: Instant::now(),
            logged: BTreeSet::new(),
        };
        recorder.survey();
        Ok(recorder)
    }

    /// Takes in the processes that run already, and lets go of those that no longer pass.
    fn survey(&mut self) {
        let (filter, mut seen) =
            (self.filter.read().unwrap_or_else(PoisonError::into_inner).clone(), HashSet::new());
        let mut said = HashSet::new();
        // The second round finds those that were forked by one that had no probes yet.
        for pid in [(); 2].iter().flat_map(|()| process::all()).filter(|&pid| seen.insert(pid)) {
            let path = wanted_path(&filter, pid);
            let remark = match self.machine.reconsider(pid, path.is_some()) {
                Ok(None) => continue,
                Ok(Some(note)) => note.to_string(),
                Err(error) => format!("cannot count calls: {error:#}"),
            };
            // A server's workers all have the same to say.
            let program = path.unwrap_or_default();
            if said.insert((program.clone(), remark.clone())) {
                warn!(pid, ?program, ?remark);
            }
        }
    }

    /// What is measured is built into a machine's perf events and plans, so a change takes a new one.
    fn reload(&mut self, config: &Config) -> Result<Drafts> {
        let is_new_method = config.method != self.method;
        let mut next = is_new_method
            .then(|| open_machine(config, &self.filter, &self.requests))
            .transpose()?;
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
        for (program, note) in cut.notes.difference(&self.logged) {
            warn!(?program, remark = ?note.to_string());
        }
        self.logged = cut.notes;
        cut.drafts
    }

    /// Returns whether to go on.
    fn answer(&mut self, request: Request) -> bool {
        match request {
            Request::Exec(ticket) => self.arrivals.on_exec(&mut self.machine, ticket),
            Request::Passed(exec) => arrivals::on_passed(&mut self.machine, &exec),
            Request::Loading(pid, hold) => arrivals::on_loading(&mut self.machine, pid, hold),
            Request::Serve(_served) => self.machine.recorder.counters.serve(),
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
            let patience =
                self.arrivals.attend(&mut self.machine).min(self.machine.recorder.until_tick());
            let first = match requests.recv_timeout(patience) {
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
