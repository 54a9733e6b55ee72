//! Finding the stretches of a recording that differ much from the rest of it.

use std::ops::Range;

use super::timeline::{Activity, Timeline};
use super::{Selection, Totals, functions_at};
use crate::profile::{FunctionId, Profile};

/// A stretch differs much if its rate is this many times the rest's, or the rest's is of its own.
const CONTRAST: f64 = 3.0;
/// It must differ by this many samples, so that it is no chance.
const LEAST_SAMPLES: f64 = 30.0;
/// It must have this part of all that is above the usual rate, or else it is one of many like it.
const LEAST_PART: f64 = 0.3;
/// A function's burst must be this share of the CPU time in the stretch.
const LEAST_SHARE: f64 = 0.25;
/// Functions whose bursts are this close to the largest are taken to be in the same one.
const NEARLY_ALL: f64 = 0.85;
const MOST_FUNCTIONS: usize = 2000;

/// Rates are in CPU seconds for each second.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    /// From the timeline's origin.
    pub bounds_ns: Range<u64>,
    /// The function whose time stands out. `None` is all the program's.
    pub function: Option<FunctionId>,
    pub rate: f64,
    pub rate_elsewhere: f64,
}

/// A run of slices, and how far its seconds are from those that the rest would lead one to expect.
struct Find {
    slices: Range<usize>,
    rates: [f64; 2],
    excess: f64,
}

struct Search {
    /// Of each slice, in seconds.
    lengths: Vec<f64>,
    least_seconds: f64,
}

impl Search {
    /// The run of slices whose rate is furthest from the usual one: above if `sign` is 1, and below
    /// if it is -1.
    fn find(&self, seconds: &[f64], sign: f64) -> Option<Find> {
        let slices =
            || seconds.iter().zip(&self.lengths).map(|(&time, &length)| (sign * time, length));
        // A slice that was cut short has too few samples for its rate to mean much.
        let longest = self.lengths.iter().copied().fold(0.0, f64::max);
        let whole = slices().filter(|&(_, length)| 2.0 * length > longest);
        let mut rates = Vec::from_iter(whole.map(|(seconds, length)| seconds / length));
        rates.sort_by(f64::total_cmp);
        let (usual, peak) = (*rates.get(rates.len() / 2)?, *rates.last()?);

        let level = usual + (peak - usual) / CONTRAST;
        let (mut best, mut start, mut sum) = ((0.0, 0..0), 0, 0.0);
        for (at, (seconds, length)) in slices().enumerate() {
            (start, sum) = if sum > 0.0 { (start, sum) } else { (at, 0.0) };
            sum += seconds - level * length;
            best = if sum > best.0 { (sum, start..at + 1) } else { best };
        }
        let within = |all: &[f64]| all[best.1.clone()].iter().sum::<f64>();
        let (inside, length) = (within(seconds), within(&self.lengths));
        let rest = self.lengths.iter().sum::<f64>() - length;
        let rates = [inside / length, (seconds.iter().sum::<f64>() - inside).max(0.0) / rest];
        let excess = sign * (rates[0] - rates[1]) * length;
        let unusual: f64 = slices().map(|(time, length)| (time - level * length).max(0.0)).sum();
        let differs = rates[0].max(rates[1]) >= CONTRAST * rates[0].min(rates[1])
            && excess >= self.least_seconds
            && best.0 >= LEAST_PART * unusual;
        (differs && length <= rest && 2.0 * length > longest).then_some(Find {
            slices: best.1,
            rates,
            excess,
        })
    }
}

/// How deep each function is, at the least, in the stacks of a selection.
fn depths(profile: &Profile, selection: &Selection, wanted: &[FunctionId]) -> Vec<usize> {
    let (mut depths, mut path) = (vec![usize::MAX; profile.functions.len()], Vec::new());
    for (_, stack, _) in selection.stacks(profile).filter(|(_, stack, _)| !stack.kind.truncated) {
        path.clear();
        path.extend(profile.walk(stack.leaf).flat_map(|at| functions_at(at, true)));
        for (depth, id) in path.iter().rev().enumerate() {
            depths[id.index()] = depths[id.index()].min(depth);
        }
    }
    wanted.iter().map(|id| depths[id.index()]).collect()
}

/// At most a burst and a lull, in order of time. The selection and its totals must be of CPU time.
pub fn stretches(
    profile: &Profile,
    selection: &Selection,
    totals: &Totals,
    (timeline, activity): (&Timeline, &[Activity]),
    inlines: bool,
) -> Vec<Stretch> {
    let rates = totals.runs.iter().map(|&id| profile[id].frequency);
    let Some(frequency @ 1..) = rates.min() else { return Vec::new() };
    let lengths =
        timeline.slices.iter().map(|slice| (slice.end - slice.start) as f64 / 1e9).collect();
    let search = Search { lengths, least_seconds: LEAST_SAMPLES / f64::from(frequency) };
    let cpu = Vec::from_iter(activity.iter().map(|slice| slice.cpu_ns as f64 / 1e9));

    let mut rows = Vec::from_iter(totals.functions.iter());
    rows.retain(|row| row.total_cost >= search.least_seconds);
    rows.sort_by(|a, b| b.total_cost.total_cmp(&a.total_cost));
    let ids = Vec::from_iter(rows.iter().take(MOST_FUNCTIONS).map(|row| row.id));
    let burst = |(mut seconds, &id): (Vec<f64>, _)| {
        // A sample stands for a whole period, however little of that was in its slice.
        seconds.iter_mut().zip(&cpu).for_each(|(own, &all)| *own = own.min(all));
        let find = search.find(&seconds, 1.0)?;
        let all: f64 = cpu[find.slices.clone()].iter().sum();
        (find.excess >= LEAST_SHARE * all).then_some((id, find))
    };
    let series = timeline.functions(profile, selection, inlines, &ids);
    let mut bursts = Vec::from_iter(series.into_iter().zip(&ids).filter_map(burst));
    let largest = bursts.iter().map(|(_, find)| find.excess).fold(0.0, f64::max);
    bursts.retain(|(_, find)| find.excess >= NEARLY_ALL * largest);

    // Callers have the bursts of their callees, so the innermost of the program's own is named.
    let ids = Vec::from_iter(bursts.iter().map(|&(id, _)| id));
    let depths = if ids.len() > 1 { depths(profile, selection, &ids) } else { vec![0] };
    let rank = |(id, depth): (FunctionId, usize)| (profile[profile[id].module].instrumented, depth);
    let burst = bursts.into_iter().zip(depths).max_by_key(|((id, _), depth)| rank((*id, *depth)));
    let burst = burst.map(|((id, find), _)| (Some(id), find));
    let burst = burst.or_else(|| Some((None, search.find(&cpu, 1.0)?)));
    // It is no news that a program is idle before its work, or after.
    let is_inside = |find: &Find| find.slices.start > 0 && find.slices.end + 1 < cpu.len();
    let lull = search.find(&cpu, -1.0).filter(is_inside).map(|find| (None, find));

    let stretch = |(function, find): (_, Find)| Stretch {
        bounds_ns: timeline.slices[find.slices.start].start
            ..timeline.slices[find.slices.end - 1].end,
        function,
        rate: find.rates[0],
        rate_elsewhere: find.rates[1],
    };
    let mut all = Vec::from_iter(burst.into_iter().chain(lull).map(stretch));
    all.sort_by_key(|stretch| stretch.bounds_ns.start);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each digit is the hundredths of a second in a slice of a tenth.
    fn find(digits: &str, sign: f64) -> Option<Range<usize>> {
        let seconds = Vec::from_iter(digits.bytes().map(|digit| f64::from(digit - b'0') / 100.0));
        let search = Search { lengths: vec![0.1; seconds.len()], least_seconds: 0.03 };
        search.find(&seconds, sign).map(|find| find.slices)
    }

    #[test]
    fn a_burst_and_a_lull_are_found_with_their_ends() {
        assert_eq!(find("1011019989110101", 1.0), Some(6..10));
        assert_eq!(find("9899000989999899", -1.0), Some(4..7));
    }

    #[test]
    fn a_sliver_is_no_stretch() {
        let search = Search { lengths: vec![0.1, 0.1, 0.1, 0.1, 0.002], least_seconds: 0.03 };
        assert!(search.find(&[0.0, 0.0, 0.0, 0.0, 0.1], 1.0).is_none());
    }

    #[test]
    fn noise_a_small_step_and_a_steady_beat_are_no_stretch() {
        for digits in ["0000020000000", "5555559995555", "0900090009000900090009", "7777777", "9"] {
            assert_eq!(find(digits, 1.0), None, "{digits}");
        }
    }
}
