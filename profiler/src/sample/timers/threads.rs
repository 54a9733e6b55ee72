//! From the agents' messages to the events that perf would have given.

use std::collections::BTreeMap;

use super::abi::News;
use super::outbox::Message;
use super::weights::{Rate, Weights};
use crate::sample::{Event, Inbox, PerfEvent};
use crate::target::process::{self, Status};

#[derive(Default)]
struct Thread {
    name: [u8; 16],
    /// Its CPU time, as far as an event has told of it.
    cpu_ns: u64,
    weights: Weights,
    first_heard: u64,
    /// When its name is next to be looked up.
    name_due: u64,
}

impl Thread {
    /// Returns the event, if that name is news.
    fn rename(&mut self, name: [u8; 16]) -> Option<PerfEvent> {
        (name[0] != 0 && std::mem::replace(&mut self.name, name) != name).then(|| {
            let bytes = name.split(|&byte| byte == 0).next().unwrap_or_default();
            PerfEvent::Named { name: String::from_utf8_lossy(bytes).into_owned(), by_exec: false }
        })
    }
}

#[derive(Default)]
struct Process {
    threads: BTreeMap<u32, Thread>,
    /// The thread that has last been about to call exec.
    executing: Option<u32>,
}

/// The threads whose end has not been seen.
#[derive(Default)]
pub struct Threads {
    processes: BTreeMap<u32, Process>,
    pub has_one_in_step: bool,
}

fn has_foreign_tracer(tid: u32) -> bool {
    let tracer = Status::of(tid).map_or(0, |status| status.number("TracerPid"));
    tracer != 0 && Status::of(tracer).is_ok_and(|tracer| tracer.pid() != std::process::id())
}

impl Threads {
    pub fn hear(&mut self, message: Message, rate: Rate, inbox: &mut Inbox) {
        let News { time, cpu_ns, what, pid, tid, detail, name, .. } = message.news;
        let mut add = |time, tid, what| inbox.add(Event { time, pid, tid, what });
        let process = self.processes.entry(pid).or_default();
        match what {
            // The thread that calls exec takes over the main thread's tid, and keeps its own CPU time.
            News::STARTED => {
                let caller = process.executing.take().and_then(|tid| process.threads.get(&tid));
                let main = caller.map(|caller| Thread { name: [0; 16], ..*caller });
                for other in
                    std::mem::take(&mut process.threads).into_keys().filter(|&other| other != tid)
                {
                    add(time, other, PerfEvent::Exited);
                }
                process.threads.extend(main.map(|main| (tid, main)));
            }
            News::BORN => {
                if detail != pid {
                    *process = Process::default();
                }
                process.threads.remove(&tid);
                let arena = Some(message.arena);
                add(time, tid, PerfEvent::Born { parent_pid: detail, parent_tid: detail, arena });
            }
            News::EXECUTING => process.executing = Some(tid),
            _ => {}
        }

        let thread =
            process.threads.entry(tid).or_insert(Thread { first_heard: time, ..Thread::default() });
        if matches!(what, News::STARTED | News::BORN) {
            thread.weights = Weights::new(&message.news);
        }
        if let Some(named) = thread.rename(name) {
            add(time, tid, named);
        }
        // The machine has not been up for longer.
        let cpu_ns = cpu_ns.min(time);
        if cpu_ns > thread.cpu_ns {
            add(time, tid, PerfEvent::ThreadTime { cpu_ns: cpu_ns - thread.cpu_ns });
            thread.cpu_ns = cpu_ns;
        }
        if let Some(mut sample) = message.sample {
            let most_periods = (cpu_ns + rate.tick_ns) / rate.period_ns;
            sample.earlier_periods = u64::from(detail).saturating_sub(1).min(most_periods);
            sample.correction_ns = thread.weights.correction_ns(&message.news, rate);
            self.has_one_in_step |= thread.weights.is_in_step(rate);
            add(time, tid, PerfEvent::Sampled(sample));
        }
        if what == News::ENDED {
            add(time, tid, PerfEvent::Exited);
            process.threads.remove(&tid);
            if process.threads.is_empty() {
                self.processes.remove(&pid);
            }
        }
    }

    /// A thread that is never sampled does not tell its name. So each is looked up, whenever its age has doubled.
    pub fn look_up_names(&mut self, time: u64, inbox: &mut Inbox) {
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in
                process.threads.iter_mut().filter(|(_, thread)| thread.name_due <= time)
            {
                thread.name_due = time + time.saturating_sub(thread.first_heard);
                let mut name =
                    std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
                name.pop();
                if let Some(what) =
                    thread.rename(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
                {
                    inbox.add(Event { time, pid, tid, what });
                }
            }
        }
    }

    /// Ends the threads of processes that have gone without a word. Returns the processes that are being traced.
    pub fn sweep(&mut self, time: u64, inbox: &mut Inbox) -> Vec<u32> {
        for (pid, process) in self.processes.extract_if(.., |&pid, _| !process::exists(pid)) {
            for tid in process.threads.into_keys() {
                inbox.add(Event { time, pid, tid, what: PerfEvent::Exited });
            }
        }
        self.processes.keys().copied().filter(|&pid| has_foreign_tracer(pid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const PID: u32 = 100;

    /// Each is what has happened, to which thread, and that one's CPU time.
    fn hear<const N: usize>(all: [(u32, u32, u64); N]) -> Vec<Event> {
        let (mut threads, mut inbox) = (Threads::default(), Inbox::default());
        for (what, tid, cpu_ns) in all {
            let news =
                News { time: u64::MAX, what, pid: PID, tid, cpu_ns, detail: PID, ..News::zeroed() };
            let rate = Rate { period_ns: 1, tick_ns: 1 };
            threads.hear(Message { news, arena: 1, sample: None }, rate, &mut inbox);
        }
        inbox.events
    }

    #[test]
    fn a_thread_that_calls_exec_has_its_time_told_once() {
        let events = hear([
            (News::STARTED, PID, 1),
            (News::BORN, 101, 0),
            (News::BYSTANDING, PID, 10),
            (News::EXECUTING, 101, 500),
            (News::STARTED, PID, 520),
            (News::ENDED, PID, 600),
        ]);
        let mut times = BTreeMap::new();
        for event in events {
            if let PerfEvent::ThreadTime { cpu_ns } = event.what {
                *times.entry(event.tid).or_insert(0) += cpu_ns;
            }
        }
        assert_eq!(times, BTreeMap::from([(PID, 110), (101, 500)]));
    }
}
