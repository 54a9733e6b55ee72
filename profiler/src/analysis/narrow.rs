//! Cutting a profile down to a selection, for the formats that hold stacks and arcs themselves.

use super::{Selection, Totals, functions_at};
use crate::profile::{FunctionId, LocationId, Profile};

impl Selection {
    /// Shows only the `count` costliest of its functions.
    pub fn costliest(self, profile: &Profile, count: usize, inlines: bool) -> Selection {
        let rows = Totals::of(profile, &self, inlines).functions;
        if rows.len() <= count {
            return self;
        }
        let mut shown = vec![false; profile.functions.len()];
        rows[..count].iter().for_each(|row| shown[row.id.index()] = true);
        Selection { functions: Some(shown.into()), ..self }
    }

    /// Keeps the chosen threads, the stacks through the functions that are shown, their amounts, and
    /// the arcs to and from them. Their figures stay as they were. Modules and functions keep their ids.
    pub fn narrow(&self, mut profile: Profile) -> Profile {
        if self.chosen.is_some() {
            self.keep_threads(&mut profile);
        }
        if self.functions.is_some() {
            self.keep_functions(&mut profile);
        }
        profile
    }

    fn keep_threads(&self, profile: &mut Profile) {
        let totals = Totals::of(profile, self, false);
        profile.retain_threads(|id| self.has(id));
        if totals.main_measure().is_none() {
            profile.forget_amounts();
        }
        if totals.calls.is_none() {
            profile.arcs.clear();
            profile.processes.iter_mut().for_each(|process| process.counted.clear());
        }
        profile.runs.iter_mut().for_each(|run| run.other_cpu_ns = 0);
    }

    fn keep_functions(&self, profile: &mut Profile) {
        let mut arcs = std::mem::take(&mut profile.arcs);
        arcs.retain(|arc| {
            functions_at(&profile[arc.caller], true).any(|id| self.shows(id))
                || self.shows(profile[arc.callee].function)
        });
        profile.arcs = arcs;
        // A block can hold both code that is shown and code that is not, once it is inlined.
        let mut blocks = std::mem::take(&mut profile.blocks);
        let is_shown = |&id: &LocationId| functions_at(&profile[id], true).any(|id| self.shows(id));
        let mut is_kept = Vec::with_capacity(blocks.len());
        for block in &mut blocks {
            is_kept.push(block.locations.iter().any(is_shown));
            if is_kept.last() == Some(&true) {
                block.locations.retain(is_shown);
            }
        }
        profile.blocks = blocks;
        for row in &mut profile.amounts {
            row.by_block =
                row.by_block.iter().filter(|&(block, _)| is_kept[block as usize]).collect();
        }
        Selection::keep_stacks(profile, |id| self.shows(id));
    }

    /// Keeps the stacks and the waits that pass through these functions, with their figures.
    pub(super) fn keep_stacks(profile: &mut Profile, is_wanted: impl Fn(FunctionId) -> bool) {
        let budgets = profile.budgets(None);
        let mut frames: Vec<bool> = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let is_below = frame.caller.is_some_and(|caller| frames[caller.index()]);
            frames.push(is_below || functions_at(&profile[frame.location], true).any(&is_wanted));
        }

        // What is left is all the time that the threads now have, so its scale is applied here.
        profile.runs.iter_mut().for_each(|run| run.other_cpu_ns = 0);
        for thread in profile.threads.iter_mut() {
            (thread.cpu_ns, thread.paused_ns, thread.paused) = Default::default();
        }
        let mut stacks = std::mem::take(&mut profile.stacks);
        stacks.retain(|stack| frames[stack.leaf.index()]);
        for stack in &mut stacks {
            let scale = 1e9 * budgets[profile.run_of(stack.thread).index()].seconds_per_ns();
            let scaled = (stack.nanoseconds as f64 * scale).round() as u64;
            stack.nanoseconds = stack.nanoseconds.min(scaled);
            profile.threads[stack.thread.index()].cpu_ns += stack.nanoseconds;
        }
        profile.stacks = stacks;
        profile.waits.retain(|wait| frames[wait.leaf.index()]);
    }
}
