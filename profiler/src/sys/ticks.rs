//! The processor's own clock, which is quicker to read than the kernel's.

use std::sync::{LazyLock, OnceLock};

/// Over this long, the rate is known to far better than a bucket's width.
const SETTLED_NS: u64 = 50_000_000;

/// A tick, and the time on [`super::now`] at which it was read.
#[derive(Clone, Copy)]
struct TimedTick {
    tick: u64,
    time: u64,
}

static FIRST: LazyLock<TimedTick> = LazyLock::new(TimedTick::take);

impl TimedTick {
    /// The best of a few, since one may be interrupted.
    fn take() -> TimedTick {
        let attempt = |_| {
            // SAFETY: every x86_64 processor has the instruction.
            let (before, tick) = (super::now(), unsafe { std::arch::x86_64::_rdtsc() });
            let taken = super::now() - before;
            (taken, tick, before + taken / 2)
        };
        let (_, tick, time) = (0..4).map(attempt).min().unwrap_or_default();
        TimedTick { tick, time }
    }
}

/// To be called a while before the first [`Clock`] is needed.
pub fn prepare() {
    LazyLock::force(&FIRST);
}

/// Whether ticks come at one rate on all CPUs, whatever their speed.
pub fn are_steady() -> bool {
    const INVARIANT: u32 = 1 << 8;
    super::is_clock_in_vdso() || std::arch::x86_64::__cpuid(0x8000_0007).edx & INVARIANT != 0
}

pub struct Clock {
    now: TimedTick,
    tick_ns: f64,
}

impl Clock {
    pub fn now() -> Clock {
        static SETTLED: OnceLock<f64> = OnceLock::new();
        let (first, now) = (*FIRST, TimedTick::take());
        let rate =
            || (now.time - first.time) as f64 / now.tick.saturating_sub(first.tick).max(1) as f64;
        let tick_ns =
            if now.time - first.time > SETTLED_NS { *SETTLED.get_or_init(rate) } else { rate() };
        Clock { now, tick_ns }
    }

    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        (ticks as f64 * self.tick_ns).round() as u64
    }

    /// The time of a recent tick.
    pub fn time_of(&self, tick: u64) -> u64 {
        self.now.time.saturating_sub(self.nanoseconds(self.now.tick.saturating_sub(tick)))
    }
}
