//! How much time each of a thread's samples stands for.
//!
//! Ticks meet a thread more or less often than its CPU time would have it: by chance if it sleeps, and steadily
//! if the scheduler or a timer of its own keeps step with them. So the samples that follow such a drift are
//! worth a little more or less, until it is made up for.

use super::abi::News;

/// Each sample makes up for one part in this many of the drift. With fewer, the weights would add to the error.
const PARTS: i64 = 4;
/// Beyond so many periods, the thread has had a stretch that no tick saw. That stays unsampled.
const MOST_PERIODS_BEHIND: i64 = 16;
/// The same once ticks see all that it does, since it has then gone on to other work.
const MOST_PERIODS_CARRIED_OVER: i64 = 6;
/// It takes this many samples to say that a thread keeps step with the tick.
const ENOUGH_SAMPLES: i64 = 25;

#[derive(Clone, Copy)]
pub struct Rate {
    pub period_ns: u64,
    pub tick_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Weights {
    /// How much of the lead of its exact clock over its ticks is from before its timer, or has been dealt with.
    settled_ns: i64,
    /// That lead at its last sample.
    last_lead_ns: i64,
    samples: i64,
    corrections_ns: i64,
}

fn lead_ns(news: &News) -> i64 {
    let since_boot = |nanoseconds: u64| nanoseconds.min(news.time).min(1 << 62) as i64;
    since_boot(news.cpu_ns) - since_boot(news.ticks_ns)
}

impl Weights {
    /// For a thread whose timer has just started.
    pub fn new(news: &News) -> Weights {
        Weights { settled_ns: lead_ns(news), last_lead_ns: lead_ns(news), ..Weights::default() }
    }

    /// What to add to the periods of this sample.
    pub fn correction_ns(&mut self, sample: &News, rate: Rate) -> i64 {
        let (period, tick) = (rate.period_ns as i64, rate.tick_ns as i64);
        let lead = lead_ns(sample);
        let is_falling_behind = lead.saturating_sub(self.last_lead_ns) > tick / 8;
        let most = if is_falling_behind { MOST_PERIODS_BEHIND } else { MOST_PERIODS_CARRIED_OVER };
        (self.settled_ns, self.last_lead_ns) = (self.settled_ns.max(lead - most * period), lead);
        let drift = lead.saturating_sub(self.settled_ns);
        // A tick counts in full as it comes, for the time after it too. That is what a short thread lives on.
        let beyond_a_tick = drift - drift.clamp(-tick, tick);
        // After a long system call, one sample has many periods, and all the drift that has come with them.
        let periods = i64::from(sample.detail.max(1));
        let correction = (beyond_a_tick / PARTS * periods.min(PARTS))
            .max((period / 100 - period).saturating_mul(periods));
        self.settled_ns += correction;
        self.samples += periods;
        self.corrections_ns += correction;
        correction
    }

    /// Whether its samples have been worth less than half a period, or more than three.
    pub fn is_in_step(&self, rate: Rate) -> bool {
        let period = rate.period_ns as i64;
        self.samples >= ENOUGH_SAMPLES
            && !(-period / 2..2 * period).contains(&(self.corrections_ns / self.samples))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const TICK: u64 = 4_000_000;
    const RATE: Rate = Rate { period_ns: TICK, tick_ns: TICK };

    /// The ticks' worth of time that a thread gets, if it uses these amounts before the ticks that meet it.
    fn sampled(amounts: impl IntoIterator<Item = u64>) -> (f64, bool) {
        let (mut weights, mut sum) = (Weights::default(), 0);
        let mut news = News { time: u64::MAX, ..News::zeroed() };
        for amount in amounts {
            (news.cpu_ns, news.ticks_ns) = (news.cpu_ns + amount, news.ticks_ns + TICK);
            sum += TICK as i64 + weights.correction_ns(&news, RATE);
        }
        (sum as f64 / TICK as f64, weights.is_in_step(RATE))
    }

    #[test]
    fn a_busy_thread_and_a_very_short_one_get_whole_ticks() {
        assert_eq!(sampled([TICK / 3, TICK, TICK, TICK]), (4.0, false));
        assert_eq!(sampled([1000]), (1.0, false));
    }

    #[test]
    fn a_thread_that_ticks_often_miss_gets_its_time_all_the_same() {
        let (ticks, is_in_step) = sampled([TICK, 2 * TICK].repeat(100));
        assert!((296.0..=300.0).contains(&ticks) && !is_in_step, "{ticks}");
    }

    #[test]
    fn a_thread_that_runs_only_around_each_tick_does_not_get_whole_ticks() {
        let (ticks, is_in_step) = sampled([TICK / 10; 1000]);
        assert!((100.0..=105.0).contains(&ticks) && is_in_step, "{ticks}");
    }

    #[test]
    fn a_long_system_call_makes_up_for_its_own_drift() {
        let (cpu_ns, ticks_ns) = (400 * TICK, 500 * TICK);
        let news = News { time: u64::MAX, cpu_ns, ticks_ns, detail: 500, ..News::zeroed() };
        assert_eq!(Weights::default().correction_ns(&news, RATE), -99 * TICK as i64);
    }

    #[test]
    fn a_long_stretch_without_samples_is_not_given_to_later_ones() {
        let (ticks, _) = sampled([1000 * TICK].into_iter().chain([TICK; 99]));
        assert!(ticks <= 109.0, "{ticks}");
    }
}
