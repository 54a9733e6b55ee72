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

/// Visits each thread's CPU time in each slice. The kernel gives only its total, so that is shared
/// as the thread's samples are. Without samples it is shared as its calls are, or its waits, or else evenly.
pub fn cpu(profile: &Profile, selection: &Selection, mut visit: impl FnMut(ThreadId, u64, u64)) {
    let mut stacks = Vec::from_iter(selection.cpu_stacks(profile).map(|(_, stack, _)| stack));
    let mut arcs = Vec::from_iter(selection.arcs(profile));
    let mut waits = Vec::from_iter(selection.waits(profile).map(|(_, wait, _)| wait));
    waits.sort_by_key(|wait| wait.thread);
    stacks.sort_by_key(|stack| stack.thread);
    arcs.sort_by_key(|arc| arc.thread);
    for id in selection.threads(profile).filter(|&id| profile[id].cpu_ns > 0) {
        let (thread, run) = (&profile[id], &profile[profile.run_of(id)]);
        let mut weights = vec![0_u64; run.slices() as usize];
        let mut add = |amounts: &mut dyn Iterator<Item = (u64, u64)>| {
            amounts.fold(0, |sum, (slice, amount)| {
                weights[slice as usize] += amount;
                sum + amount
            })
        };
        let samples = own(&stacks, id, |it| it.thread).iter().flat_map(|stack| sampled(stack));
        let mut whole = add(&mut samples.chain(thread.paused.iter()));
        if whole == 0 {
            whole = add(&mut own(&arcs, id, |it| it.thread).iter().flat_map(|it| it.slices.iter()));
        }
        if whole == 0 {
            whole =
                add(&mut own(&waits, id, |it| it.thread).iter().flat_map(|it| it.slices.iter()));
        }
        let visit = |(slice, nanoseconds)| visit(id, slice, nanoseconds);
        match whole {
            0 => evenly(run, thread.cpu_ns).for_each(visit),
            _ => {
                let weights = (0..).zip(weights).filter(|&(_, weight)| weight > 0);
                shared(thread.cpu_ns, whole, weights).for_each(visit)
            }
        }
    }
}
