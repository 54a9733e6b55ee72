//! Time off the CPU without perf, from what `/proc` says of each thread now and then.
//!
//! Whatever time a thread has not used between two looks, it has waited. If it has slept only once or twice in
//! that time, the sleeps that were seen get it. Otherwise it has no stack.

use std::collections::{BTreeMap, BTreeSet};

use super::{Event, PerfEvent, WaitEvent};
use crate::sys;
use crate::target::process::{self, Status};

/// A thread's accounts at some moment.
#[derive(Clone, Copy, Default)]
struct Look {
    time: u64,
    cpu_ns: u64,
    /// Its time in the run queue, and how often it has come from there to a CPU.
    queued_ns: u64,
    runs: u64,
    /// How often it has gone to sleep.
    sleeps: u64,
    is_asleep: bool,
}

#[derive(Default)]
struct Thread {
    last: Look,
    /// A running thread's clock is up to a tick behind. This much of the waiting that was told has proved to be that.
    overstated_ns: u64,
    /// Its CPU time by the events that have passed.
    told_cpu_ns: u64,
    /// It was not there at the last look, and the news of its end may yet come.
    is_missing: bool,
}

#[derive(Default)]
pub struct PolledWaits {
    pids: BTreeSet<u32>,
    /// By pid and tid.
    threads: BTreeMap<(u32, u32), Thread>,
}

impl Look {
    /// `last` spares a reading, if the thread has slept since.
    fn at(pid: u32, tid: u32, last: Option<Look>) -> Option<Look> {
        let accounts = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
        let mut numbers = accounts.split_whitespace().map(|number| number.parse().ok());
        let (cpu_ns, queued_ns, runs) = (numbers.next()??, numbers.next()??, numbers.next()??);
        let time = sys::now();
        if let Some(last) =
            last.filter(|last| last.is_asleep && (last.cpu_ns, last.runs) == (cpu_ns, runs))
        {
            return Some(Look { time, ..last });
        }
        let status = Status::of(tid).ok().filter(|status| !status.has_ended())?;
        let sleeps = status.number("voluntary_ctxt_switches").into();
        let is_asleep = !status.field("State").starts_with('R');
        Some(Look { time, cpu_ns, queued_ns, runs, sleeps, is_asleep })
    }
}

impl Thread {
    /// What has happened up to this look, in order and each with its time.
    fn advance(&mut self, now: Look) -> Vec<(u64, WaitEvent)> {
        let last = std::mem::replace(&mut self.last, now);
        if last.is_asleep && now.is_asleep && now.sleeps == last.sleeps {
            return Vec::new();
        }
        let elapsed = now.time.saturating_sub(last.time);
        let used = now.cpu_ns.saturating_sub(last.cpu_ns) + self.overstated_ns;
        self.overstated_ns = used.saturating_sub(elapsed);
        let waited = elapsed.saturating_sub(used);
        let sleeps = now.sleeps.saturating_sub(last.sleeps) + u64::from(last.is_asleep);
        let preempted = match sleeps {
            0 => waited,
            _ => waited.min(now.queued_ns.saturating_sub(last.queued_ns)),
        };
        let each = if matches!(sleeps, 1 | 2) { (waited - preempted) / sleeps } else { 0 };
        let [of_old, of_new] = [last, now].map(|look| if look.is_asleep { each } else { 0 });

        let mut events = Vec::new();
        if last.is_asleep {
            events.push((last.time + of_old, WaitEvent::CameBack));
        }
        let end = now.time - of_new;
        let blocked = (waited - preempted).saturating_sub(of_old + of_new);
        if blocked + preempted > 0 {
            let (ends, amounts) = ([end - preempted, end], [blocked, preempted]);
            events.push((end, WaitEvent::Ended { ends, amounts, stack: None }));
        }
        if now.is_asleep {
            events.push((end, WaitEvent::Left { preempted: false }));
        }
        events
    }

    /// The same up to its end. Only its CPU time is known then, so it is taken to have slept once at most.
    fn end(mut self, time: u64) -> Vec<(u64, WaitEvent)> {
        let last = self.last;
        let sleeps = last.sleeps + u64::from(!last.is_asleep);
        let cpu_ns = self.told_cpu_ns.max(last.cpu_ns);
        let mut events = self.advance(Look { time, cpu_ns, sleeps, is_asleep: false, ..last });
        events.iter_mut().for_each(|(when, _)| *when = time.min(*when));
        events
    }
}

fn tell((pid, tid): (u32, u32), news: Vec<(u64, WaitEvent)>, events: &mut Vec<Event>) {
    for (time, what) in news {
        events.push(Event { time, pid, tid, what: PerfEvent::Wait(what) });
    }
}

impl PolledWaits {
    /// Watches the process from now on. Its first look is only a beginning, so that has nothing to tell.
    pub fn follow(&mut self, pid: u32) {
        if !self.pids.insert(pid) {
            return;
        }
        for tid in process::threads(pid) {
            if let Some(look) = Look::at(pid, tid, None) {
                // If it sleeps on, the next look is to find that as a new sleep.
                let sleeps = look.sleeps.saturating_sub(look.is_asleep.into());
                let last = Look { sleeps, is_asleep: false, ..look };
                self.threads.entry((pid, tid)).or_insert(Thread { last, ..Thread::default() });
            }
        }
    }

    /// Learns of births and ends from another source's events, and returns them with what follows from those.
    pub fn complete(&mut self, others: Vec<Event>) -> Vec<Event> {
        let mut events = Vec::with_capacity(others.len());
        for event in others {
            let (ids, time) = ((event.pid, event.tid), event.time);
            let mut afterwards = Vec::new();
            match event.what {
                PerfEvent::Born { .. } => {
                    self.pids.insert(event.pid);
                    let last = Look { time, ..Look::default() };
                    self.threads.insert(ids, Thread { last, ..Thread::default() });
                    afterwards.push((time, WaitEvent::CameBack));
                }
                PerfEvent::ThreadTime { cpu_ns } => {
                    self.threads.entry(ids).and_modify(|thread| thread.told_cpu_ns += cpu_ns);
                }
                PerfEvent::Exited => {
                    let news = self.threads.remove(&ids).map(|thread| thread.end(time));
                    tell(ids, news.unwrap_or_default(), &mut events);
                }
                PerfEvent::Sampled(_)
                | PerfEvent::Mapped(_)
                | PerfEvent::Named { .. }
                | PerfEvent::Wait(_) => {}
            }
            events.push(event);
            tell(ids, afterwards, &mut events);
        }
        events
    }

    /// Looks at every thread.
    pub fn poll(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.pids.retain(|&pid| process::exists(pid));
        for &pid in &self.pids {
            for tid in process::threads(pid) {
                if !self.threads.contains_key(&(pid, tid))
                    && let Some(look) = Look::at(pid, tid, None)
                {
                    let last = Look { is_asleep: false, ..look };
                    self.threads.insert((pid, tid), Thread { last, ..Thread::default() });
                }
            }
        }
        self.threads.retain(|&(pid, tid), thread| {
            if let Some(look) = Look::at(pid, tid, Some(thread.last)) {
                tell((pid, tid), thread.advance(look), &mut events);
                return true;
            }
            let stays = !std::mem::replace(&mut thread.is_missing, true);
            if !stays {
                tell((pid, tid), vec![(thread.last.time, WaitEvent::CameBack)], &mut events);
            }
            stays
        });
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For looks at these times: the thread's time in sleeps that were seen, in others, and in the run queue.
    fn waits(looks: &[Look]) -> [u64; 3] {
        let (mut thread, mut sums, mut left) = (Thread::default(), [0; 3], 0);
        for (time, event) in looks.iter().flat_map(|&look| thread.advance(look)) {
            match event {
                WaitEvent::Left { .. } => left = time,
                WaitEvent::CameBack => sums[0] += time - left,
                WaitEvent::Ended { amounts, .. } => {
                    sums[1] += amounts[0];
                    sums[2] += amounts[1];
                }
                _ => unreachable!(),
            }
        }
        sums
    }

    fn look(time: u64, cpu_ns: u64, sleeps: u64, is_asleep: bool) -> Look {
        Look { time, cpu_ns, sleeps, is_asleep, ..Look::default() }
    }

    #[test]
    fn a_long_sleep_is_measured_from_its_start_to_its_end() {
        let looks = [look(50, 20, 1, true), look(100, 20, 1, true), look(150, 60, 1, false)];
        assert_eq!(waits(&looks), [90, 0, 0]);
    }

    #[test]
    fn many_short_sleeps_have_no_stack_even_if_the_thread_is_found_in_one() {
        let looks = [Look { queued_ns: 5, ..look(50, 20, 9, true) }, look(100, 30, 18, false)];
        assert_eq!(waits(&looks), [0, 65, 5]);
    }

    #[test]
    fn a_clock_that_lags_adds_no_more_than_its_lag() {
        let looks = [46, 100, 146, 200].into_iter().zip(1..);
        let looks = Vec::from_iter(looks.map(|(cpu_ns, index)| look(50 * index, cpu_ns, 0, false)));
        assert_eq!(waits(&looks), [0, 0, 4]);
    }
}
