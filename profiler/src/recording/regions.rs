//! What a recording must say of its regions, and of a fault that has ended it in a copy.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::instrument::stubs::Plans;
use crate::profile::{Choice, Profile};
use crate::replay::{Gap, Measurements, Note};
use crate::symbolize::demangle;
use crate::target::files::Code;

/// `images` are the files that it refers to.
pub fn sum_up(measurements: &mut Measurements, plans: &Plans, images: &[Code]) {
    let Measurements { run, caveats, has_placed_fault, .. } = measurements;
    let faults = [libc::SIGILL, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV];
    let has_crashed = run.signal.is_some_and(|signal| faults.contains(&(signal as i32)));
    if plans.copy_any() && has_crashed && !*has_placed_fault {
        caveats.miss(Gap::UnplacedFault, []);
    }
    for code in images {
        let Some(plan) = plans.get(code.id).filter(|plan| plan.ledger.is_some()) else { continue };
        for function in plans.regions.of(code).iter().map(|selected| &selected.symbol) {
            let start = function.addresses.start;
            if !plan.counts(start) {
                let verdict = plan.verdicts.iter().find(|verdict| verdict.start == start);
                let why = verdict.and_then(|verdict| verdict.refusal);
                let why =
                    why.map_or("it is not known where its code ends", |refusal| refusal.words());
                caveats.notes.insert(Note::NoRegion(demangle(&function.name), why));
            }
        }
    }
}

/// Tells of each region's function that has also run inlined in a function that is no region.
pub fn note_inlined(profile: &mut Profile, plans: &Plans) {
    if plans.regions.patterns.is_empty() {
        return;
    }
    let choice = Choice::new(&plans.regions.patterns);
    let mut pairs = FxHashSet::default();
    for location in &profile.locations {
        let inlined = location.lines.iter().filter(|line| line.function != location.function);
        pairs.extend(inlined.map(|line| (line.function, location.function)));
    }
    let mut names = BTreeSet::new();
    for (inner, holder) in pairs {
        if choice.has_any_name(&profile[inner]) && !choice.has_any_name(&profile[holder]) {
            names.insert(profile[inner].name.clone());
        }
    }
    // A wide pattern may match a great many.
    let notes = names.into_iter().take(5).map(|name| Note::InlinedRegion(name).to_string());
    profile.add_notes(&Vec::from_iter(notes));
}
