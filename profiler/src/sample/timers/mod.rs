//! Samples that the agent takes by CPU-time timers, for where perf is refused.
//!
//! Births, names, CPU times and ends come by the same outbox. New mappings do not, so `/proc/PID/maps` is
//! read when a stack leads to an address that is not known.

#[path = "../../../agent/sample_abi.rs"]
#[allow(dead_code, reason = "the recorder reads some of these structures only by offset")]
mod abi;
mod outbox;
mod threads;
mod weights;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

pub use abi::Obstacle;
use anyhow::{Context, Result, ensure};
use outbox::{Message, Outbox};
use threads::Threads;
use weights::Rate;

use super::{Event, Inbox, Losses};
use crate::sys;
use crate::target::process::Status;

/// How long the outboxes are left alone: as a rule, and once they have begun to fill.
const PAUSE: Duration = Duration::from_millis(20);
const SHORT_PAUSE: Duration = Duration::from_millis(4);
/// How often every process is looked at, for whether it has been killed or has got a tracer.
const SWEEP_NS: u64 = 200_000_000;

/// A program whose agent waits for an outbox.
pub struct Program {
    pub pid: u32,
    pub arena: u32,
    /// The process must not be given much address space.
    pub is_frugal: bool,
}

#[derive(Default)]
struct State {
    outboxes: Vec<Outbox>,
    /// The messages that were written during the last reading, and so may have overtaken earlier ones.
    held: Vec<Message>,
    threads: Threads,
    inbox: Inbox,
    losses: Losses,
    obstacles: BTreeSet<Obstacle>,
    swept: u64,
    has_reader: bool,
}

/// Its clones are one sampler.
#[derive(Clone)]
pub struct Timers {
    state: Arc<Mutex<State>>,
    rate: Rate,
    /// The rate that was asked for, or the kernel's tick rate if that is lower.
    pub frequency: u32,
    cpus: usize,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many signals our user has pending, which includes one for each timer.
fn pending_signals() -> u64 {
    let status = Status::of(std::process::id());
    let pending = |status: Status| status.field("SigQ").split('/').next()?.parse().ok();
    status.ok().and_then(pending).unwrap_or(0)
}

impl State {
    /// Empties the outboxes. Returns whether one of them was filling.
    fn read(&mut self, rate: Rate) -> bool {
        let began = sys::now();
        let (mut messages, mut is_filling) = (std::mem::take(&mut self.held), false);
        let is_sweep = began - self.swept >= SWEEP_NS;
        let pending = is_sweep.then(pending_signals);
        self.outboxes.retain_mut(|outbox| {
            let is_in_use = outbox.is_in_use();
            is_filling |= outbox.empty_into(&mut messages, &mut self.losses);
            self.obstacles.extend(outbox.obstacles());
            pending.inspect(|&pending| outbox.allow_timers(pending));
            is_in_use
        });
        messages.sort_by_key(|message| message.news.time);
        self.held =
            messages.split_off(messages.partition_point(|message| message.news.time < began));
        for message in messages {
            self.threads.hear(message, rate, &mut self.inbox);
        }
        self.threads.look_up_names(began, &mut self.inbox);
        if is_sweep {
            self.swept = began;
            let traced = self.threads.sweep(began, &mut self.inbox);
            self.outboxes.iter_mut().for_each(|outbox| outbox.dismiss(&traced));
        }
        is_filling
    }
}

fn keep_reading(state: &Weak<Mutex<State>>, rate: Rate) {
    let mut is_filling = false;
    loop {
        std::thread::sleep(if is_filling { SHORT_PAUSE } else { PAUSE });
        let Some(state) = state.upgrade() else { return };
        is_filling = lock(&state).read(rate);
    }
}

impl Timers {
    /// Fails where a timer's signal could harm a program.
    pub fn open(frequency: u32) -> Result<Timers> {
        ensure!(
            sys::is_linux_from(5, 9),
            "before Linux 5.9, a timer's signal can interrupt the program's system calls"
        );
        sys::timers::try_out().context("timers can't be used here")?;
        let (asked_ns, tick_ns) = (super::period_for(frequency), sys::timers::tick_ns()?);
        let tick_rate = (1e9 / tick_ns as f64).round() as u32;
        Ok(Timers {
            state: Arc::default(),
            rate: Rate {
                period_ns: if frequency < tick_rate { asked_ns } else { tick_ns },
                tick_ns,
            },
            frequency: frequency.min(tick_rate),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
        })
    }

    /// The CPU time that each sample stands for, before its correction.
    pub fn period_ns(&self) -> u64 {
        self.rate.period_ns
    }

    /// Returns the file for the program's agent to map, and its length.
    pub fn lend_outbox(&self, program: Program) -> Result<(File, u64)> {
        let mut outbox = Outbox::create(program, self.period_ns(), self.cpus)?;
        outbox.allow_timers(pending_signals());
        let lent = outbox.lend()?;
        let mut state = lock(&self.state);
        if !state.has_reader {
            let (weak, rate) = (Arc::downgrade(&self.state), self.rate);
            std::thread::Builder::new()
                .name("outboxes".into())
                .spawn(move || keep_reading(&weak, rate))?;
            state.has_reader = true;
        }
        state.outboxes.push(outbox);
        Ok(lent)
    }

    /// All that has happened since the last call.
    pub fn take(&self) -> Vec<Event> {
        let mut state = lock(&self.state);
        state.read(self.rate);
        state.inbox.bytes = 0;
        std::mem::take(&mut state.inbox.events)
    }

    pub fn losses(&self) -> Losses {
        let mut state = lock(&self.state);
        state.read(self.rate);
        Losses { samples: state.losses.samples + state.inbox.refused, ..state.losses }
    }

    /// What has cost a thread its timer.
    pub fn obstacles(&self) -> BTreeSet<Obstacle> {
        lock(&self.state).obstacles.clone()
    }

    /// Whether ticks have met some thread far more or less often than its CPU time can explain.
    pub fn has_thread_in_step(&self) -> bool {
        lock(&self.state).threads.has_one_in_step
    }
}
