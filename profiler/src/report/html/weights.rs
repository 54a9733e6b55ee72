//! How much each location matters, which decides what the page keeps when it can't hold everything.

use crate::profile::{LocationId, MeasureId};
use crate::report::View;

/// Shares are in these parts of the whole.
const PARTS: f64 = 1e15;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    /// Its share of the time, with it anywhere on the stack, plus its share of each measure.
    pub share: u64,
    pub calls: u64,
}

impl Weight {
    pub fn add(&mut self, other: Weight) {
        self.share = self.share.saturating_add(other.share);
        self.calls = self.calls.saturating_add(other.calls);
    }
}

fn share(part: f64, whole: f64) -> Weight {
    Weight { share: (PARTS * part / whole) as u64, calls: 0 }
}

/// By location. `None` if nothing measured it.
pub fn of(view: &View) -> Vec<Option<Weight>> {
    let View { profile, selection, .. } = view;
    let mut weights = vec![None; profile.locations.len()];
    let mut add = |location: LocationId, weight| {
        weights[location.index()].get_or_insert_with(Weight::default).add(weight);
    };

    let mut by_frame = vec![0.0; profile.frames.len()];
    for (_, stack, _) in selection.cpu_stacks(profile).chain(selection.waits(profile)) {
        by_frame[stack.leaf.index()] += stack.nanoseconds as f64;
    }
    let all_time = by_frame.iter().sum();
    for (index, frame) in profile.frames.iter().enumerate().rev() {
        let time = by_frame[index];
        if time > 0.0 {
            add(frame.location, share(time, all_time));
        }
        if let Some(caller) = frame.caller {
            by_frame[caller.index()] += time;
        }
    }

    for measure in (0..profile.measures.len()).map(MeasureId::at) {
        let amounts = selection.amounts_by_location(profile, measure);
        let all = amounts.values().sum::<u64>() as f64;
        for (location, amount) in amounts {
            add(location, share(amount as f64, all));
        }
    }
    for arc in selection.arcs(profile) {
        for location in [arc.caller, arc.callee] {
            add(location, Weight { share: 0, calls: arc.count });
        }
    }
    weights
}
