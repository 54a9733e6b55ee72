//! CPU time by slice, where a profile has only its total. The shares always add up to that total.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Selection;
use crate::profile::{Profile, Run, RunId, Stack, ThreadId};

/// Shares `total` among keys by their weights, whose sum is `whole`.
fn shared(
    total: u64,
    whole: u64,
    weights: impl Iterator<Item = (u64, u64)>,
) -> impl Iterator<Item = (u64, u64)> {
    let (mut passed, mut given) = (0, 0);
    weights.map(move |(key, weight)| {
        passed += u128::from(weight);
        let due = (u128::from(total) * passed / u128::from(whole.max(1))) as u64;
        (key, due - std::mem::replace(&mut given, due))
    })
}

/// The time that a slice covers, in nanoseconds from the start of its run.
pub fn bounds(run: &Run, slice: u64) -> Range<u64> {
    slice * run.slice_ns..((slice + 1) * run.slice_ns).min(run.wall_ns)
}

/// Shares an amount among a run's slices by their lengths.
pub fn evenly(run: &Run, total: u64) -> impl Iterator<Item = (u64, u64)> {
    let length = |slice| (slice, (bounds(run, slice).end - bounds(run, slice).start).max(1));
    shared(total, run.wall_ns.max(1), (0..if total > 0 { run.slices() } else { 0 }).map(length))
}

/// The nanoseconds of a sampled stack, by slice.
pub fn sampled(stack: &Stack) -> impl Iterator<Item = (u64, u64)> {
    shared(stack.nanoseconds, stack.samples, stack.slices.iter())
}

/// The rows of one thread, in a list that is in order of thread.
fn own<T>(rows: &[T], id: ThreadId, thread: fn(&T) -> ThreadId) -> &[T] {
    let rest = &rows[rows.partition_point(|row| thread(row) < id)..];
    &rest[..rest.partition_point(|row| thread(row) == id)]
}

/// One thread's CPU time by slice, as it is being shared out.
struct Shares {
    given: Vec<u64>,
    left: u64,
}

impl Shares {
    fn new(run: &Run, cpu_ns: u64) -> Shares {
        Shares { given: vec![0; run.slices() as usize], left: cpu_ns }
    }

    fn give(&mut self, slice: usize, amount: u64) {
        self.given[slice] += amount;
        self.left -= amount;
    }

    /// Shares what is left by these weights, until their slices have reached their limits.
    fn pour(&mut self, weights: &[u64], limits: &[u64]) {
        while self.left > 0 {
            let mut open = Vec::from_iter((0..).zip(weights.iter().copied()));
            open.retain(|&(at, weight)| {
                weight > 0 && self.given[at as usize] < limits[at as usize]
            });
            if open.is_empty() {
                return;
            }
            let whole = open.iter().fold(0, |sum: u64, &(_, weight)| sum.saturating_add(weight));
            for (slice, amount) in shared(self.left, whole, open.into_iter()) {
                let slice = slice as usize;
                self.give(slice, amount.min(self.left).min(limits[slice] - self.given[slice]));
            }
        }
    }
}

fn by_slice(run: &Run, amounts: impl Iterator<Item = (u64, u64)>) -> Vec<u64> {
    let mut sums = vec![0_u64; run.slices() as usize];
    for (slice, amount) in amounts {
        sums[slice as usize] = sums[slice as usize].saturating_add(amount);
    }
    sums
}

fn lesser(one: &[u64], other: &[u64]) -> Vec<u64> {
    one.iter().zip(other).map(|(&left, &right)| left.min(right)).collect()
}

/// What says when a thread ran. Each list is by slice.
struct Signs {
    /// Its sampled nanoseconds.
    seen: Vec<u64>,
    calls: Vec<u64>,
    waits: Vec<u64>,
}

/// The time that the CPUs had in each slice of a run, and how much of that its threads have taken.
struct Capacity<'a> {
    run: &'a Run,
    lengths: Vec<u64>,
    /// What all CPUs together had.
    most: Vec<u64>,
    /// What the samples of all threads ask for.
    claimed: Vec<u64>,
    /// What has been given beyond that.
    estimated: Vec<u64>,
}

impl<'a> Capacity<'a> {
    /// `cpu_ns` is all that is to be shared out.
    fn new(run: &'a Run, cpu_ns: u64) -> Self {
        let (mut lengths, mut most) = (Vec::new(), Vec::new());
        for slice in 0..run.slices() {
            let length = bounds(run, slice).end - bounds(run, slice).start;
            let cpus = match run.cpus {
                // An older profile does not say. Its short last slice gets as many as it used on average.
                0 if length < run.slice_ns / 2 => cpu_ns.div_ceil(run.wall_ns.max(1)),
                0 => u64::MAX,
                known => known.into(),
            };
            lengths.push(length);
            most.push(length.saturating_mul(cpus));
        }
        let none = vec![0; lengths.len()];
        Capacity { run, lengths, most, claimed: none.clone(), estimated: none }
    }

    /// The part of a thread's time that its samples place. A sample stands for a whole period, which may
    /// be longer than its slice, or than all the time of its thread.
    fn sampled_part(&self, cpu_ns: u64, seen: &[u64]) -> Vec<u64> {
        let mut shares = Shares::new(self.run, cpu_ns);
        shares.pour(seen, &lesser(seen, &self.lengths));
        shares.given
    }

    /// Keeps room for a thread's samples. Every thread claims before any is [shared](Capacity::share).
    fn claim(&mut self, cpu_ns: u64, seen: &[u64]) {
        for (slice, amount) in self.sampled_part(cpu_ns, seen).into_iter().enumerate() {
            self.claimed[slice] += amount;
        }
    }

    /// Shares a thread's CPU time among the slices.
    ///
    /// What was sampled stays where it was seen, if it fits. The rest, which without root includes all system
    /// time, goes where the thread most likely ran. No slice gets more than the thread or the CPUs had time for,
    /// while another has room. Each slice is judged by its own figures, so a window that is cut out is shared as
    /// it was in the whole.
    fn share(&mut self, cpu_ns: u64, Signs { seen, calls, waits }: &Signs) -> Vec<u64> {
        let mut shares = Shares::new(self.run, cpu_ns);
        let (mut on_cpus, mut awake) = (Vec::new(), Vec::new());
        for (slice, mut amount) in self.sampled_part(cpu_ns, seen).into_iter().enumerate() {
            let (most, claimed) = (self.most[slice], self.claimed[slice]);
            if claimed > most {
                amount = (u128::from(amount) * u128::from(most) / u128::from(claimed)) as u64;
            }
            shares.give(slice, amount);
            let free = most.saturating_sub(claimed).saturating_sub(self.estimated[slice]);
            on_cpus.push(self.lengths[slice].min(amount.saturating_add(free)));
            awake.push(self.lengths[slice].saturating_sub(waits[slice]));
        }
        let (placed, likely) = (shares.given.clone(), lesser(&awake, &on_cpus));
        for weights in [seen, calls, waits, &awake] {
            shares.pour(weights, &likely);
        }
        shares.pour(&self.lengths, &on_cpus);
        // The totals must add up even where the clocks disagree.
        shares.pour(&self.lengths, &self.lengths);
        for (slice, amount) in evenly(self.run, shares.left) {
            shares.give(slice as usize, amount);
        }
        for (slice, placed) in placed.into_iter().enumerate() {
            self.estimated[slice] += shares.given[slice] - placed;
        }
        shares.given
    }
}

/// Visits each thread's CPU time in each slice. The kernel gives only its total.
pub fn cpu(profile: &Profile, selection: &Selection, mut visit: impl FnMut(ThreadId, u64, u64)) {
    let mut stacks = Vec::from_iter(selection.cpu_stacks(profile).map(|(_, stack, _)| stack));
    let mut arcs = Vec::from_iter(selection.arcs(profile));
    let mut waits = Vec::from_iter(selection.waits(profile).map(|(_, wait, _)| wait));
    waits.sort_by_key(|wait| wait.thread);
    stacks.sort_by_key(|stack| stack.thread);
    arcs.sort_by_key(|arc| arc.thread);
    let mut by_run = BTreeMap::<RunId, Vec<ThreadId>>::new();
    for id in selection.threads(profile).filter(|&id| profile[id].cpu_ns > 0) {
        by_run.entry(profile.run_of(id)).or_default().push(id);
    }
    for (run, threads) in by_run {
        let run = &profile[run];
        if run.slices() == 0 {
            continue;
        }
        let seen = |id: ThreadId| {
            let own = own(&stacks, id, |stack| stack.thread).iter();
            by_slice(run, own.flat_map(|stack| sampled(stack)).chain(profile[id].paused.iter()))
        };
        let mut capacity = Capacity::new(run, threads.iter().map(|&id| profile[id].cpu_ns).sum());
        capacity.estimated = by_slice(run, evenly(run, run.other_cpu_ns));
        for &id in &threads {
            capacity.claim(profile[id].cpu_ns, &seen(id));
        }
        for id in threads {
            let calls = own(&arcs, id, |arc| arc.thread).iter().flat_map(|arc| arc.slices.iter());
            let waits =
                own(&waits, id, |wait| wait.thread).iter().flat_map(|wait| wait.slices.iter());
            let signs =
                Signs { seen: seen(id), calls: by_slice(run, calls), waits: by_slice(run, waits) };
            for (slice, nanoseconds) in (0..).zip(capacity.share(profile[id].cpu_ns, &signs)) {
                if nanoseconds > 0 {
                    visit(id, slice, nanoseconds);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice is 100 ns long.
    fn shares(cpu_ns: u64, seen: [u64; 5], waits: Option<[u64; 5]>) -> Vec<u64> {
        let run = Run { slice_ns: 100, wall_ns: 500, ..Run::default() };
        let waits = waits.unwrap_or_default().into();
        sums(&run, 1, cpu_ns, Signs { seen: seen.into(), calls: vec![0; 5], waits })
    }

    /// The time in each slice, of so many threads that are all alike.
    fn sums(run: &Run, threads: u64, cpu_ns: u64, signs: Signs) -> Vec<u64> {
        let mut capacity = Capacity::new(run, threads * cpu_ns);
        (0..threads).for_each(|_| capacity.claim(cpu_ns, &signs.seen));
        let shares = (0..threads).flat_map(|_| (0..).zip(capacity.share(cpu_ns, &signs)));
        by_slice(run, shares)
    }

    #[test]
    fn a_sliver_holds_no_more_than_its_threads_and_the_cpus_had_time_for() {
        let last = |cpus, threads, cpu_ns, seen, calls| {
            let run = Run { slice_ns: 10_000, wall_ns: 20_100, cpus, ..Run::default() };
            let signs =
                Signs { seen: vec![0, 0, seen], calls: vec![0, 0, calls], waits: vec![0; 3] };
            let sums = sums(&run, threads, cpu_ns, signs);
            assert_eq!(sums.iter().sum::<u64>(), threads * cpu_ns);
            sums[2]
        };
        assert_eq!(last(2, 1, 5000, 1000, 0), 100);
        assert_eq!(last(2, 1, 30, 1000, 0), 30);
        assert_eq!(last(2, 50, 300, 1000, 0), 200);
        assert_eq!(last(2, 50, 300, 0, 9), 200);
        assert_eq!(last(0, 50, 300, 0, 9), 100);
    }

    #[test]
    fn unsampled_time_follows_the_samples_while_there_is_room() {
        assert_eq!(shares(90, [10, 0, 20, 0, 0], None), [30, 0, 60, 0, 0]);
        assert_eq!(shares(15, [10, 0, 20, 0, 0], None), [5, 0, 10, 0, 0]);
        assert_eq!(shares(300, [100, 0, 0, 1, 0], None), [100, 33, 33, 100, 34]);
        assert_eq!(shares(300, [100, 0, 0, 0, 0], None), [100, 50, 50, 50, 50]);
        assert_eq!(shares(1000, [100, 0, 0, 0, 0], None), [200; 5]);
    }

    #[test]
    fn a_slice_has_no_room_for_the_time_in_which_the_thread_waited() {
        let waits = Some([60, 100, 30, 0, 10]);
        assert_eq!(shares(300, [40, 0, 0, 0, 0], waits), [40, 0, 70, 100, 90]);
    }
}
