//! When a recorder is to wake, and when it is to read all the counters.
//!
//! Counters have no times, so the ticks keep step with the slices, and every counter is read at the end of
//! each. The calls of a reading go into the slice in which the reading before it was made. Readings that
//! would take more than a quarter of the recorder's time are skipped, and the run lists those that were late
//! or skipped.

use std::time::Duration;

use super::TICK;
use crate::replay::Axis;

const TICK_NS: u64 = TICK.as_nanos() as u64;
/// The recorder spends at most one part in this many of its time on the readings for slices.
const SHARE: u64 = 4;

/// Ticks keep step with the slices of time, so that one follows the end of each slice closely.
pub struct Schedule {
    pub axis: Axis,
    tick: u64,
    reading: u64,
}

impl Schedule {
    pub fn from(began: u64) -> Schedule {
        let axis = Axis::from(began);
        Schedule { axis, tick: began + TICK_NS, reading: axis.end_at(began) }
    }

    /// How long it is until the next tick, in the whole milliseconds that `poll` takes.
    pub fn wait(&self, now: u64) -> Duration {
        Duration::from_millis(self.tick.saturating_sub(now).div_ceil(1_000_000))
    }

    /// Notes a tick, and says whether the counters are to be read in it.
    pub fn on_tick(&mut self, now: u64) -> bool {
        self.tick = now + TICK_NS - now.saturating_sub(self.axis.began) % TICK_NS;
        now >= self.reading
    }

    /// Notes a reading that began at this time, and took so much of the CPU.
    pub fn on_reading(&mut self, began: u64, cpu_ns: u64) {
        self.axis.reach(began);
        self.reading = self.axis.end_at(began + SHARE * cpu_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_late_tick_does_not_delay_the_next() {
        let mut schedule = Schedule::from(3 * MS);
        assert!(!schedule.on_tick(80 * MS));
        assert_eq!(schedule.wait(80 * MS), Duration::from_millis(23));
        assert!(schedule.on_tick(103 * MS));
    }

    #[test]
    fn a_costly_reading_skips_slices() {
        let mut schedule = Schedule::from(0);
        schedule.on_reading(100 * MS, 60 * MS);
        assert_eq!([300, 400].map(|time| schedule.on_tick(time * MS)), [false, true]);
    }
}
