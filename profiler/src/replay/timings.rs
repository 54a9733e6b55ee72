//! How long the calls of the timed functions took.

use std::collections::BTreeMap;

use super::{Measurements, Model, Returns, Sliced};
use crate::instrument::abi::SLOWEST;

/// Of one function in one thread.
#[derive(Clone, Default)]
pub struct Timings {
    /// The number of calls by their length.
    pub durations: BTreeMap<u64, Sliced>,
    /// How long each took, and when it returned. The slowest is first.
    pub slowest: Vec<(u64, u64)>,
}

impl Timings {
    pub fn calls(&self) -> u64 {
        self.durations.values().fold(0, |sum, calls| calls.total().saturating_add(sum))
    }
}

impl Model {
    pub(super) fn on_returns(&mut self, pid: u32, returns: Returns) {
        /// A process can write anything into its counters.
        const LONGEST_NS: u64 = 1 << 58;
        let row = match returns.arena {
            Some(arena) => self.program_with(pid, arena).map(|program| program.row),
            None => Some(self.program(pid).row),
        };
        let Some(row) = row else { return };
        let thread = self.thread_in(row, returns.tid);
        let Measurements { timings, axis, .. } = &mut self.measurements;
        let Timings { durations, slowest } = timings.entry((thread, returns.function)).or_default();
        for (length, calls) in returns.durations {
            durations.entry(length.min(LONGEST_NS)).or_default().add(
                axis,
                self.state.counted_until,
                calls,
            );
        }
        slowest
            .extend(returns.slowest.into_iter().map(|(length, end)| (length.min(LONGEST_NS), end)));
        slowest.sort_unstable_by(|one, other| other.cmp(one));
        slowest.truncate(SLOWEST);
    }
}
