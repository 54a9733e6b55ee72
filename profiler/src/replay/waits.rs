//! What the kernel's news of switches means for each thread's time off the CPU.

use super::{Measurements, Model, State};
use crate::profile::{NO_STACK, StackKind, ThreadId};
use crate::sample::{Sample, WaitEvent};
use crate::target::space::Place;

/// A shorter wait is likely to be over before its stack could be read.
const WORTH_A_PEEK_NS: u64 = 10_000_000;

/// From the leaf outwards, and whether the outermost callers are missing. It is empty if it is not known.
type Callers = (Vec<Place>, bool);

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The thread was found or born, and has not been heard of since. It is known to have run from this time.
    Assumed {
        ran: u64,
    },
    Switch,
    /// It is good for one profile only, since the end of a short wait is never reported.
    Survey {
        sums: [u64; 2],
    },
}

/// A wait that has not ended.
pub(super) struct OpenWait {
    pid: u32,
    since: u64,
    /// From when the thread could run.
    woken: u64,
    callers: Callers,
    source: Source,
    was_peeked: bool,
}

impl OpenWait {
    fn new(pid: u32, since: u64, can_run: bool, source: Source) -> OpenWait {
        let woken = if can_run { since } else { u64::MAX };
        OpenWait { pid, since, woken, callers: Callers::default(), source, was_peeked: false }
    }

    /// The ends and the lengths of its two parts, if it lasts until this time.
    fn parts(&self, until: u64) -> ([u64; 2], [u64; 2]) {
        let until = match self.source {
            Source::Assumed { ran } => ran.min(until),
            Source::Switch | Source::Survey { .. } => until,
        };
        let until = until.max(self.since);
        let woken = self.woken.clamp(self.since, until);
        ([woken, until], [woken - self.since, until - woken])
    }
}

impl Measurements {
    /// Leaves out what was before the axis began.
    fn add_waits(
        &mut self,
        thread: ThreadId,
        (places, truncated): (&[Place], bool),
        (ends, amounts): ([u64; 2], [u64; 2]),
    ) {
        for (preempted, (end, amount)) in
            [false, true].into_iter().zip(ends.into_iter().zip(amounts))
        {
            let since = end.saturating_sub(amount).max(self.axis.began);
            let mut kind = StackKind { truncated, preempted, ..StackKind::default() };
            if since < end
                && let Some(leaf) = self.bounded_stack(places, &mut kind)
            {
                let (stacks, time) = self.waits.entry((thread, leaf, kind)).or_default();
                time.spread(&self.axis, since, end);
                *stacks += 1;
            }
        }
    }
}

impl Model {
    fn callers(&mut self, (pid, tid): (u32, u32), sample: Option<&Sample>) -> Callers {
        let Some(sample) = sample.filter(|_| self.state.processes.contains_key(&pid)) else {
            return Callers::default();
        };
        let mut places = Vec::new();
        let truncated = self.unwind((pid, tid), sample, &mut places).truncated;
        (places, truncated)
    }

    fn or_no_stack<'a>(no_stack: &'a Place, callers: &'a Callers) -> (&'a [Place], bool) {
        match callers {
            (places, _) if places.is_empty() => (std::slice::from_ref(no_stack), false),
            (places, truncated) => (places, *truncated),
        }
    }

    fn no_stack(&self) -> Place {
        *self.state.no_stack.get_or_init(|| self.nowhere(NO_STACK))
    }

    fn add_waits(
        &mut self,
        (pid, tid): (u32, u32),
        callers: &Callers,
        parts: ([u64; 2], [u64; 2]),
    ) {
        if !self.program(pid).is_unwanted {
            let (thread, no_stack) = (self.thread(pid, tid), self.no_stack());
            self.measurements.add_waits(thread, Self::or_no_stack(&no_stack, callers), parts);
        }
    }

    fn end_wait(&mut self, tid: u32, time: u64) {
        if let Some(wait) = self.state.waits.remove(&tid) {
            self.add_waits((wait.pid, tid), &wait.callers, wait.parts(time));
        }
    }

    /// For a thread that has just been found or born.
    pub(super) fn assume_waiting(&mut self, pid: u32, tid: u32, can_run: bool) {
        if self.measurements.run.has_waits {
            let source = Source::Assumed { ran: u64::MAX };
            self.state.waits.insert(tid, OpenWait::new(pid, self.state.time, can_run, source));
        }
    }

    /// Nothing is known of what the process's threads did before the daemon began to follow it.
    pub(super) fn restart_assumed_waits(&mut self, pid: u32) {
        let is_assumed =
            |wait: &&mut OpenWait| wait.pid == pid && matches!(wait.source, Source::Assumed { .. });
        for wait in self.state.waits.values_mut().filter(is_assumed) {
            *wait = OpenWait::new(pid, self.state.time, false, Source::Assumed { ran: u64::MAX });
        }
    }

    /// A sample shows the thread on a CPU.
    pub(super) fn on_seen_running(&mut self, tid: u32) {
        if let Some(OpenWait { source: Source::Assumed { ran }, .. }) =
            self.state.waits.get_mut(&tid)
        {
            *ran = self.state.time.saturating_sub(self.measurements.period_ns / 2).min(*ran);
        }
    }

    pub(super) fn on_wait(&mut self, pid: u32, tid: u32, event: WaitEvent) {
        let (now, source) = (self.state.time, self.state.waits.get(&tid).map(|wait| wait.source));
        match event {
            WaitEvent::Ended { ends, amounts, stack } => {
                self.state.waits.remove(&tid);
                let callers = self.callers((pid, tid), stack.as_deref());
                self.add_waits((pid, tid), &callers, (ends, amounts));
            }
            WaitEvent::FirstRun { since } if matches!(source, Some(Source::Assumed { .. })) => {
                self.end_wait(tid, since)
            }
            WaitEvent::FirstRun { .. } => {}
            WaitEvent::Surveyed { since, woken, sums, stack } => {
                let row = self.program(pid).row;
                let thread = self.state.threads.get(&(row, tid));
                // The kernel keeps an ended thread for a while.
                if thread.is_some_and(|thread| self.state.running.contains(thread)) {
                    let wait = OpenWait {
                        woken: woken.unwrap_or(u64::MAX),
                        callers: self.callers((pid, tid), stack.as_deref()),
                        ..OpenWait::new(
                            pid,
                            since.unwrap_or(u64::MAX),
                            false,
                            Source::Survey { sums },
                        )
                    };
                    self.state.waits.insert(tid, wait);
                }
            }
            WaitEvent::Left { preempted } => {
                self.state.waits.insert(tid, OpenWait::new(pid, now, preempted, Source::Switch));
            }
            WaitEvent::CameBack => self.end_wait(tid, now),
            WaitEvent::Peeked { since, stack } => {
                let callers = self.callers((pid, tid), Some(&stack));
                if let Some(wait) =
                    self.state.waits.get_mut(&tid).filter(|wait| wait.since <= since)
                {
                    wait.callers = callers;
                }
            }
        }
    }

    /// The sleeping threads whose stacks are wanted, which the recorder is to read at once. With
    /// `needs_calls`, only processes whose calls are wanted have profiles.
    pub fn sleepers(&mut self, now: u64, most: usize, needs_calls: bool) -> Vec<(u32, u32)> {
        let state = &mut self.state;
        let is_recorded = |pid| {
            let program = state.processes.get(&pid).map(|process| &process.program);
            program.is_some_and(|program| {
                !program.is_unwanted && (!needs_calls || !program.modules.is_empty())
            })
        };
        let is_due = |(_, wait): &(&u32, &mut OpenWait)| {
            let lacks_stack = !wait.was_peeked && wait.callers.0.is_empty();
            let has_slept =
                wait.woken == u64::MAX && now.saturating_sub(wait.since) > WORTH_A_PEEK_NS;
            lacks_stack && has_slept && is_recorded(wait.pid)
        };
        let ask = |(&tid, wait): (&u32, &mut OpenWait)| {
            wait.was_peeked = true;
            (wait.pid, tid)
        };
        state.waits.iter_mut().filter(is_due).take(most).map(ask).collect()
    }

    /// Adds the waits that last until this time. Short ones that have yet to be reported belong to the next
    /// interval, if there `is_more`.
    pub(super) fn add_open_waits(
        &self,
        measurements: &mut Measurements,
        until: u64,
        is_more: bool,
    ) {
        for (&tid, wait) in &self.state.waits {
            let process =
                self.state.processes.get(&wait.pid).filter(|process| !process.program.is_unwanted);
            let thread =
                process.and_then(|process| self.state.threads.get(&(process.program.row, tid)));
            let (Some(&thread), no_stack) = (thread, self.no_stack()) else { continue };
            measurements.add_waits(
                thread,
                Self::or_no_stack(&no_stack, &wait.callers),
                wait.parts(until),
            );
            if let (Source::Survey { sums }, false) = (wait.source, is_more) {
                measurements.add_waits(thread, (&[no_stack], false), ([until; 2], sums));
            }
        }
    }

    /// For after a profile has been made.
    pub(super) fn forget_survey(&mut self) {
        let State { waits, processes, .. } = &mut self.state;
        waits.retain(|_, wait| {
            !matches!(wait.source, Source::Survey { .. }) && processes.contains_key(&wait.pid)
        });
    }
}
