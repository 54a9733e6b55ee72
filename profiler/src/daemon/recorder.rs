//! The thread that follows the processes, and hands over what they have done at each cut.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use anyhow::Result;
use tokio::sync::oneshot;
use tracing::{debug, warn};

use super::config::Config;
use super::exec_gate::Exec;
use super::filter::Filter;
use crate::recording::{Draft, Machine, Options, SamplerChoice};
use crate::sys::open_regular;
use crate::target::command::Program;
use crate::target::process;

/// What each program has done since the last cut, by its path.
pub type Drafts = Vec<(String, Draft)>;

pub enum Request {
    /// It is let go at this time, prepared for or not.
    Exec(Exec, Instant),
    Cut(oneshot::Sender<Drafts>),
    /// Cuts, and goes on with this filter.
    Refilter(Filter, oneshot::Sender<Drafts>),
    /// How many processes are counted, and how many of those by the inline engine.
    Census(oneshot::Sender<(usize, usize)>),
    /// Lets the processes go, and cuts for the last time.
    Stop(oneshot::Sender<Drafts>),
}

pub struct Recorder {
    machine: Machine,
    filter: Arc<RwLock<Filter>>,
}

impl Recorder {
    pub fn open(config: &Config) -> Result<Recorder> {
        let filter = Arc::new(RwLock::new(config.filter.clone()));
        let shared = Arc::clone(&filter);
        let wish = move |pid, path: &str| {
            shared.read().unwrap_or_else(PoisonError::into_inner).takes(pid, path) == Some(true)
        };
        let options = Options {
            modules: Vec::new(),
            patches_code: false,
            frequency: config.fixed.frequency,
            sampler: SamplerChoice::Perf,
            engine: config.fixed.engine,
            chosen: Vec::new(),
            waits: config.fixed.waits,
            timed: Arc::default(),
            kernel_stacks: false,
        };
        Ok(Recorder { machine: Machine::for_daemon(&options, wish)?, filter })
    }

    /// Takes in the processes that run already, and lets go of those that no longer pass.
    pub fn survey(&mut self) {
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

    /// Returns whether the file has no `-pg` code.
    fn expect(&mut self, exec: &Exec) -> Result<bool> {
        let files = self.machine.files.clone();
        let file = open_regular(&exec.file)?;
        let Ok(code) = files.open(file.try_clone()?, exec.path.clone()) else { return Ok(true) };
        // The kernel takes our events out of a process that gains privileges, so that is caught later.
        if code.instrumented && !Program::of(file, exec.tid, &files)?.privileged {
            self.machine.expect((exec.pid, exec.tid), code.clone(), exec.path.clone())?;
        }
        Ok(!code.instrumented)
    }

    pub fn run(mut self, requests: &Receiver<Request>) {
        loop {
            match requests.recv_timeout(self.machine.until_tick()) {
                Ok(Request::Exec(exec, deadline)) if Instant::now() < deadline => {
                    match self.expect(&exec) {
                        Ok(is_plain) => drop(exec.done.send(is_plain)),
                        Err(error) => {
                            debug!(pid = exec.pid, error = ?format!("{error:#}"), "cannot prepare for an exec")
                        }
                    }
                }
                Ok(Request::Cut(reply)) => drop(reply.send(self.machine.cut_by_program())),
                Ok(Request::Refilter(filter, reply)) => {
                    let drafts = self.machine.cut_by_program();
                    *self.filter.write().unwrap_or_else(PoisonError::into_inner) = filter;
                    self.survey();
                    drop(reply.send(drafts));
                }
                Ok(Request::Census(reply)) => drop(reply.send(self.machine.counters.census())),
                Ok(Request::Stop(reply)) => {
                    self.machine.release();
                    return drop(reply.send(self.machine.cut_by_program()));
                }
                Ok(Request::Exec(..)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if self.machine.until_tick().is_zero() {
                self.machine.tick();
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
    answer.await.map_err(|_| anyhow::anyhow!("the recorder's thread has ended"))
}
