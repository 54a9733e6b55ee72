//! What uprobes cost a process that could get no stubs, while there is still time to stop them.

use crate::count::Log;
use crate::replay::{EngineEvent, Note};

/// A probe takes at least so long.
const PROBE_NS: u64 = 1000;
const LEAST_PERIOD_NS: u64 = 200_000_000;
/// In hundredths of a CPU.
const LEAST_SHARE: u64 = 1;

#[derive(Default)]
pub struct Cost {
    /// Since when probes have been counted, and how many have been met.
    since: Option<u64>,
    probes: u64,
    /// The greatest share that the user has been told of.
    told: u64,
    pub news: Option<Note>,
}

impl Cost {
    pub fn begin(&mut self, now: u64) {
        self.since.get_or_insert(now);
    }

    /// For a reading of all the counters, whose events are in the log from this index on. There is news whenever the
    /// cost has doubled.
    pub fn add(&mut self, log: &Log, first: usize, now: u64) {
        let Some(since) = self.since else { return };
        for timed in &log.0[first..] {
            let calls: u64 = if let EngineEvent::Counted(counts) = &timed.event
                && counts.arena.is_none()
            {
                counts.arcs.iter().map(|arc| arc.calls).sum()
            } else if let EngineEvent::Returned(returns) = &timed.event
                && returns.arena.is_none()
            {
                returns.durations.iter().map(|&(_, calls)| calls).sum()
            } else {
                0
            };
            self.probes += calls;
        }
        if now - since < LEAST_PERIOD_NS {
            return;
        }
        let rate =
            std::mem::take(&mut self.probes).saturating_mul(1000) / ((now - since) / 1_000_000);
        let share = rate.saturating_mul(PROBE_NS) / 10_000_000;
        self.since = Some(now);
        if share >= LEAST_SHARE.max(2 * self.told) {
            (self.told, self.news) = (share, Some(Note::UprobesCost { rate, share }));
        }
    }
}
