//! The processor's own clock, which is quicker to read than the kernel's.

use std::sync::{LazyLock, OnceLock};

/// Over this long, the rate is known to far better than a bucket's width.
const SETTLED_NS: u64 = 50_000_000;

/// A tick, and the time on [`super::now`] at which it was read.
#[derive(Clone, Copy)]
struct Reading(u64, u64);

static FIRST: LazyLock<Reading> = LazyLock::new(Reading::take);

impl Reading {
    /// The best of a few, since one may be interrupted.
    fn take() -> Reading {
        let attempt = |_| {
            // SAFETY: every x86_64 processor has the instruction.
            let (before, tick) = (super::now(), unsafe { std::arch::x86_64::_rdtsc() });
            let taken = super::now() - before;
            (taken, tick, before + taken / 2)
        };
        let (_, tick, time) = (0..4).map(attempt).min().unwrap_or_default();
        Reading(tick, time)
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
    now: Reading,
    tick_ns: f64,
}

impl Clock {
    pub fn now() -> Clock {
        static SETTLED: OnceLock<f64> = OnceLock::new();
        let (first, now) = (*FIRST, Reading::take());
        let rate = || (now.1 - first.1) as f64 / now.0.saturating_sub(first.0).max(1) as f64;
        let tick_ns =
            if now.1 - first.1 > SETTLED_NS { *SETTLED.get_or_init(rate) } else { rate() };
        Clock { now, tick_ns }
    }

    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        (ticks as f64 * self.tick_ns).round() as u64
    }

    /// The time of a recent tick.
    pub fn time_of(&self, tick: u64) -> u64 {
        self.now.1.saturating_sub(self.nanoseconds(self.now.0.saturating_sub(tick)))
    }
}
