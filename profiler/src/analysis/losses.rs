//! What the runs of a profile have lost.

use rustc_hash::FxHashMap;

use super::Totals;
use crate::profile::{Profile, Run};

#[derive(Debug, PartialEq)]
pub struct Losses {
    pub samples: u64,
    pub calls: u64,
    /// How often the kernel suspended sampling.
    pub throttles: u64,
}

impl Totals {
    /// The daemon can't tell whose samples or calls it has lost, so each program's run of an interval
    /// has the whole machine's losses. Those runs share a host and a start, and count once here.
    pub fn losses(&self, profile: &Profile) -> Losses {
        let sum = |figure: fn(&Run) -> u64| {
            let mut by_interval = FxHashMap::<_, u64>::default();
            for run in self.runs.iter().map(|&id| &profile[id]).filter(|run| figure(run) > 0) {
                let lost = by_interval.entry((&run.host, run.started_unix_ns)).or_default();
                *lost = figure(run).max(*lost);
            }
            by_interval.into_values().sum()
        };
        Losses {
            samples: sum(|run| run.lost_samples),
            calls: sum(|run| run.lost_calls),
            throttles: sum(|run| run.throttles),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::profile::generate::{merged, run_of_one_process};

    /// Each of these runs, given by its host and its start, has lost 100 samples and 10 calls.
    fn losses(runs: &[(&str, u64)]) -> Losses {
        let profile = merged(runs.iter().map(|&(host, start)| {
            let mut profile = run_of_one_process(start, 0, &[7]);
            let run = &mut profile.runs[0];
            (run.host, run.lost_samples, run.lost_calls, run.throttles) = (host.into(), 100, 10, 1);
            profile
        }));
        Totals::of(&profile, &Selection::default(), false).losses(&profile)
    }

    #[test]
    fn the_programs_of_one_interval_share_its_losses() {
        assert_eq!(losses(&[("a", 1); 3]), Losses { samples: 100, calls: 10, throttles: 1 });
    }

    #[test]
    fn the_losses_of_other_intervals_and_hosts_add_up() {
        let runs = [("a", 1), ("a", 2), ("b", 1), ("a", 1)];
        assert_eq!(losses(&runs), Losses { samples: 300, calls: 30, throttles: 3 });
    }
}
