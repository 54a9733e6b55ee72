//! How much CPU time the run used, by the kernel's accounts.

use std::collections::HashMap;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{SysconfVar, sysconf};
use procfs::{CurrentSI, KernelStats};

use crate::profile::Thread;
use crate::replay::{Outcome, Scope};
use crate::target::process;

pub struct Clocks {
    scope: Scope,
    launched: Accounts,
    running: Interval,
}

impl Clocks {
    pub fn new(scope: Scope) -> Clocks {
        Clocks { scope, launched: Accounts::now(), running: Interval::default() }
    }

    /// Has a running process's time count from now.
    pub fn open(&mut self, pid: u32) {
        self.running.starts.extend(CpuClocks::of(pid).map(|reading| (pid, reading)));
    }

    /// Remembers a running process's time, in case it ends.
    pub fn look_at(&mut self, pid: u32) {
        self.running.latest.extend(process::total_cpu_ns(pid).map(|total| (pid, total)));
    }

    /// Whether a running process may have used the CPU in this interval.
    pub fn has_run(&self, pid: u32) -> bool {
        self.running.unchanged(pid).is_none()
    }

    /// For a process that is now another, as far as the profiles go.
    pub fn forget(&mut self, pid: u32) {
        self.running.starts.remove(&pid);
    }

    /// Gives every thread its CPU time. With `cuts`, the next interval begins.
    pub fn settle(&mut self, outcome: &mut Outcome, cuts: bool) {
        if self.scope == Scope::Launched {
            return self.launched.settle(outcome);
        }
        let next = self.running.settle(outcome, self.scope == Scope::Attached);
        if cuts {
            self.running = next;
        }
    }
}

/// The clocks at the start of a launched run.
struct Accounts {
    children_ns: u64,
    stolen_ns: u64,
}

/// How many CPUs are online, or 0 if that is not known.
pub fn online() -> u32 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as u32
}

fn tick_ns() -> u64 {
    1_000_000_000 / procfs::ticks_per_second()
}

impl Accounts {
    fn now() -> Accounts {
        let children =
            getrusage(UsageWho::RUSAGE_CHILDREN).map(|used| used.user_time() + used.system_time());
        let stolen = KernelStats::current().ok().and_then(|stats| stats.total.steal);
        Accounts {
            children_ns: children.map_or(0, |time| time.num_nanoseconds() as u64),
            stolen_ns: stolen.unwrap_or(0) * tick_ns(),
        }
    }

    /// Gives every thread its CPU time, and the run whatever is left over.
    ///
    /// perf's clocks miss the end of an exit, and run on while a hypervisor has taken the CPU away.
    /// `getrusage` has neither fault, but misses a process that nobody has waited for.
    fn settle(&self, outcome: &mut Outcome) {
        let Outcome { measurements, running, takeovers, .. } = outcome;
        let (sampled, now) = (measurements.sampled_ns(), Accounts::now());
        let mut waited_for = now.children_ns - self.children_ns;
        for id in running {
            let thread = &mut measurements.threads[id.index()];
            let live =
                process::cpu_ns(measurements.processes[thread.process.index()].pid, thread.tid);
            waited_for += live.unwrap_or(0);
            thread.cpu_ns = live.unwrap_or(0).max(sampled[id.index()]);
        }
        // A thread that calls exec takes over the main thread's tid, and keeps its own CPU time.
        for (caller, main) in takeovers {
            let thread = &mut measurements.threads[main.index()];
            thread.cpu_ns = thread.cpu_ns.saturating_sub(sampled[caller.index()]);
        }
        // Not every kernel reports the time of a thread that ends.
        for (thread, &sampled) in measurements.threads.iter_mut().zip(&sampled) {
            thread.cpu_ns = if thread.cpu_ns == 0 { sampled } else { thread.cpu_ns };
        }
        let in_threads: u64 = measurements.threads.iter().map(|thread| thread.cpu_ns).sum();
        let may_be_stolen = if now.stolen_ns == 0 {
            0
        } else {
            now.stolen_ns.saturating_sub(self.stolen_ns) + tick_ns()
        };
        let total = waited_for.max(in_threads - may_be_stolen.min(in_threads / 2));
        measurements.run.other_cpu_ns = fit(&mut Vec::from_iter(&mut measurements.threads), total);
    }
}

/// Scales the threads' times down if they come to more than `total`. Returns what is left of that.
fn fit(threads: &mut [&mut Thread], total: u64) -> u64 {
    let sum: u64 = threads.iter().map(|thread| thread.cpu_ns).sum();
    for thread in threads.iter_mut().filter(|_| total < sum) {
        thread.cpu_ns = (u128::from(thread.cpu_ns) * u128::from(total) / u128::from(sum)) as u64;
    }
    total.saturating_sub(sum)
}

/// One process's clocks at some moment.
#[derive(Clone)]
struct CpuClocks {
    total_ns: u64,
    threads: HashMap<u32, u64>,
}

impl CpuClocks {
    fn of(pid: u32) -> Option<CpuClocks> {
        let threads =
            process::threads(pid).filter_map(|tid| Some((tid, process::cpu_ns(pid, tid)?)));
        Some(CpuClocks { total_ns: process::total_cpu_ns(pid)?, threads: threads.collect() })
    }
}

/// The clocks of running processes at the start of an interval. Nobody hands us the time of a thread
/// or a process that ends, so there the samples stand in for it.
#[derive(Default)]
struct Interval {
    starts: HashMap<u32, CpuClocks>,
    /// The latest total of each process that was looked at.
    latest: HashMap<u32, u64>,
}

impl Interval {
    /// The clocks of a process that has not run since the start. Its threads then need no reading.
    fn unchanged(&self, pid: u32) -> Option<&CpuClocks> {
        self.starts.get(&pid).filter(|start| process::total_cpu_ns(pid) == Some(start.total_ns))
    }

    /// Gives every thread and process its time, and returns the interval that follows. `from_birth`
    /// says that a process without a start was born inside the interval, and is not merely a new
    /// program in an older one.
    fn settle(&self, outcome: &mut Outcome, from_birth: bool) -> Interval {
        let Outcome { measurements, latest, takeovers, .. } = outcome;
        let replaced: Vec<_> =
            takeovers.iter().map(|(_, main)| measurements.threads[main.index()].process).collect();
        let sampled = measurements.sampled_ns();
        let mut threads: Vec<Vec<_>> = measurements.processes.iter().map(|_| Vec::new()).collect();
        for (thread, sampled) in measurements.threads.iter_mut().zip(sampled) {
            thread.cpu_ns = sampled;
            threads[thread.process.index()].push(thread);
        }
        let mut next = Interval::default();
        let birth = CpuClocks { total_ns: 0, threads: HashMap::new() };
        for id in latest {
            let process = &mut measurements.processes[id.index()];
            let threads = &mut threads[id.index()];
            let start = self.starts.get(&process.pid);
            let now = self.unchanged(process.pid).cloned().or_else(|| CpuClocks::of(process.pid));
            match (start.or(from_birth.then_some(&birth)), &now) {
                (Some(start), Some(now)) => {
                    // From the last, since an ended thread's id may have been used again.
                    let mut unclaimed = now.threads.clone();
                    // After another thread's exec, the main one's id stands for a different clock.
                    unclaimed.retain(|&tid, _| tid != process.pid || !replaced.contains(id));
                    for thread in threads.iter_mut().rev() {
                        if let Some(ns) = unclaimed.remove(&thread.tid) {
                            thread.cpu_ns =
                                ns.saturating_sub(*start.threads.get(&thread.tid).unwrap_or(&0));
                        }
                    }
                    process.other_cpu_ns =
                        fit(threads, now.total_ns.saturating_sub(start.total_ns));
                }
                (Some(start), None) => {
                    let seen = self
                        .latest
                        .get(&process.pid)
                        .map_or(0, |ns| ns.saturating_sub(start.total_ns));
                    process.other_cpu_ns =
                        seen.saturating_sub(threads.iter().map(|thread| thread.cpu_ns).sum());
                }
                (None, _) => {}
            }
            next.starts.extend(now.map(|now| (process.pid, now)));
        }
        next
    }
}
