//! What a recording must say of its regions, and of a fault that has ended it in a copy.

use crate::instrument::stubs::Plans;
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
