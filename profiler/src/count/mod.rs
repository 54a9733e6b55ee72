//! Counting calls. The two engines carry out `instrument`'s plans, read the counters, and tell the
//! model what they have done. They keep only their own handles on each process.

mod attached;
pub mod inline;
mod launched;
mod uprobe;

pub use attached::{AttachedCounters, Promotion};
pub use launched::LaunchedCounters;
use tracing::debug;
pub use uprobe::timer_guard;

pub use crate::replay::Engine;
use crate::replay::{Cause, EngineEvent, FollowUp, Gap, Timed, Unsampled, WHOLE_RUN};
use crate::sys::{self, OrLog};
use crate::target::command_line::CommandLine;
use crate::target::files::{Code, Files};
use crate::target::process;

/// Which counters are to be read.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scan {
    /// The counters of ended processes.
    Ended,
    /// All, at the end of a slice of time. A call that is missed now is found later.
    Slice,
    /// All, for a profile. The engines also check that they still count.
    All,
}

/// What the recorder needs of the engines.
pub trait Counters {
    fn log(&mut self) -> &mut Log;

    /// Logs the calls since the last time. The model has got as far as `replayed`.
    /// Returns the processes that need no more samples.
    fn collect(&mut self, scan: Scan, replayed: u64) -> Vec<u32>;

    fn follow_up(&mut self, pid: u32, what: FollowUp);

    /// Whether a process that runs is in their care.
    fn has(&self, _pid: u32) -> bool {
        true
    }
}

/// The events that have yet to go to the model.
#[derive(Default)]
pub struct Log(pub Vec<Timed>);

impl Log {
    pub fn add(&mut self, pid: u32, event: EngineEvent) {
        self.add_at(sys::now(), pid, event);
    }

    pub fn add_at(&mut self, time: u64, pid: u32, event: EngineEvent) {
        match &event {
            EngineEvent::Started(_, name) => debug!(pid, ?name, "a program has started"),
            EngineEvent::Found { path, .. } => debug!(pid, ?path, "found a running program"),
            EngineEvent::Offered(arena) => debug!(pid, arena, "answered its agent"),
            EngineEvent::Patched(arena) => debug!(pid, arena, "sent its mcount to the agent"),
            EngineEvent::AgentFailed(_, gap) => debug!(pid, ?gap, "the agent does not count"),
            EngineEvent::Missed(gap) => debug!(pid, ?gap, "calls are missing"),
            EngineEvent::Noted(note) => debug!(pid, ?note),
            _ => {}
        }
        self.0.push(Timed { time, pid, event });
    }

    fn miss(&mut self, pid: u32, gap: Gap) {
        self.add(pid, EngineEvent::Missed(gap));
    }

    /// For a program, or the processes with a library, that timers must leave alone.
    fn not_sampled(&mut self, name: &str, why: Unsampled) {
        self.add(WHOLE_RUN, EngineEvent::NotSampled(name.into(), why));
    }

    /// For an engine whose counters could not be read.
    fn check(&mut self, read: anyhow::Result<()>) {
        if let Err(error) = read {
            self.miss(
                WHOLE_RUN,
                Gap::Failed(Cause::of(error.context("cannot read the eBPF maps"))),
            );
        }
    }

    /// For a launched process that waits for us in a new program.
    fn start(&mut self, pid: u32, files: &Files) -> Option<Code> {
        let program = process::open_executable(pid, files).or_log("open a program");
        self.add(pid, EngineEvent::Started(program.clone(), process::name(pid)));
        if let Some(line) = CommandLine::at_start(pid) {
            self.add(pid, EngineEvent::CommandLine(line));
        }
        program
    }
}

/// The length that a bucket of a timer stands for, in the units of its clock.
fn middle_of_bucket(bucket: usize) -> u64 {
    use crate::instrument::abi::BUCKET_BITS;
    const _: () = assert!(BUCKET_BITS == sys::bpf::abi::BUCKET_BITS);
    let shift = (bucket as u64 >> BUCKET_BITS).saturating_sub(1).min(u64::from(62 - BUCKET_BITS));
    let top = (bucket as u64 - (shift << BUCKET_BITS)).min(2 << BUCKET_BITS);
    (top << shift) + ((1 << shift) >> 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_lengths_to_within_one_percent() {
        for length in (0..300).chain((8..47).flat_map(|bits| [1 << bits, (3 << bits) - 1])) {
            let shift = u64::ilog2(length | 64) - 6;
            let middle = middle_of_bucket((length >> shift) as usize + 64 * shift as usize);
            assert!(middle.abs_diff(length) <= length / 100, "{middle} for {length}");
        }
    }
}
