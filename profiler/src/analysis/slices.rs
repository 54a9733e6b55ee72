//! CPU time by slice, where a profile has only its total. The shares always add up to that total.

use std::ops::Range;

use super::Selection;
use crate::profile::{Profile, Run, Stack, ThreadId};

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
    /// How much longer the thread can have run in each slice.
    room: Vec<u64>,
    left: u64,
}

impl Shares {
    fn give(&mut self, (slice, amount): (u64, u64)) {
        let amount = amount.min(self.left);
        self.given[slice as usize] += amount;
        self.room[slice as usize] = self.room[slice as usize].saturating_sub(amount);
        self.left -= amount;
    }

    /// Shares what is left by these weights, until their slices are full.
    fn pour(&mut self, weights: &[u64]) {
        while self.left > 0 {
            let open = (0..).zip(weights.iter().copied().zip(&self.room));
            let open = open.filter(|(_, (weight, room))| *weight > 0 && **room > 0);
            let open = Vec::from_iter(open.map(|(slice, (weight, _))| (slice, weight)));
            let whole = open.iter().fold(0, |sum: u64, it| sum.saturating_add(it.1));
            if whole == 0 {
                return;
            }
            for (slice, amount) in shared(self.left, whole, open.into_iter()) {
                self.give((slice, amount.min(self.room[slice as usize])));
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

/// Shares a thread's CPU time among the slices of its run. Its samples, its calls and its waits are by slice.
///
/// What was sampled stays where it was seen. The rest, which without root includes all system time, goes
/// where the thread most likely ran, and no slice gets more than it has room for while another has some.
/// Each slice is judged by its own figures alone, so a window that is cut out is shared as it was in the whole.
fn share_cpu(run: &Run, cpu_ns: u64, [seen, calls, waits]: [Vec<u64>; 3]) -> Vec<u64> {
    let lengths = (0..run.slices()).map(|slice| bounds(run, slice)).map(|it| it.end - it.start);
    let room = lengths.zip(&waits).map(|(length, &waited)| length.saturating_sub(waited));
    let mut shares = Shares { given: vec![0; seen.len()], room: room.collect(), left: cpu_ns };
    let all_seen = seen.iter().fold(0, |sum: u64, &it| sum.saturating_add(it));
    let sampled = shared(all_seen.min(cpu_ns), all_seen, (0..).zip(seen.iter().copied()));
    sampled.for_each(|share| shares.give(share));
    [&seen, &calls, &waits].into_iter().for_each(|weights| shares.pour(weights));
    shares.pour(&shares.room.clone());
    evenly(run, shares.left).for_each(|share| shares.give(share));
    shares.given
}

/// Visits each thread's CPU time in each slice. The kernel gives only its total.
pub fn cpu(profile: &Profile, selection: &Selection, mut visit: impl FnMut(ThreadId, u64, u64)) {
    let mut stacks = Vec::from_iter(selection.cpu_stacks(profile).map(|(_, stack, _)| stack));
    let mut arcs = Vec::from_iter(selection.arcs(profile));
    let mut waits = Vec::from_iter(selection.waits(profile).map(|(_, wait, _)| wait));
    waits.sort_by_key(|wait| wait.thread);
    stacks.sort_by_key(|stack| stack.thread);
    arcs.sort_by_key(|arc| arc.thread);
    for id in selection.threads(profile).filter(|&id| profile[id].cpu_ns > 0) {
        let (thread, run) = (&profile[id], &profile[profile.run_of(id)]);
        let samples = own(&stacks, id, |it| it.thread).iter().flat_map(|stack| sampled(stack));
        let signs = [
            by_slice(run, samples.chain(thread.paused.iter())),
            by_slice(run, own(&arcs, id, |it| it.thread).iter().flat_map(|it| it.slices.iter())),
            by_slice(run, own(&waits, id, |it| it.thread).iter().flat_map(|it| it.slices.iter())),
        ];
        let shares = (0..).zip(share_cpu(run, thread.cpu_ns, signs)).filter(|it| it.1 > 0);
        shares.for_each(|(slice, nanoseconds)| visit(id, slice, nanoseconds));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice is 100 ns long.
    fn shares(cpu_ns: u64, seen: [u64; 5], waits: Option<[u64; 5]>) -> Vec<u64> {
        let run = Run { slice_ns: 100, wall_ns: 500, ..Run::default() };
        share_cpu(&run, cpu_ns, [seen.into(), vec![0; 5], waits.unwrap_or_default().into()])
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
