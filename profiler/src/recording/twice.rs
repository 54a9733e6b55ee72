//! Keeping one count for a function that two counters have seen.
//!
//! A stub or a probe counts a function at its entry only if it seems not to call mcount. But a linker or a code
//! model can give that call a form that arcprof does not know, and then mcount counts the function as well. Its
//! arcs show that, whatever the form.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::profile::ElfAddr;
use crate::replay::Measurements;
use crate::target::files::Files;
use crate::target::space::Place;

/// A probe at a function's entry is on its first instruction, or on the one after `endbr64`.
const ENTRY_OFFSETS: [u64; 2] = [0, 4];

/// Drops the arcs to the entry of each function that has arcs to its call of mcount too.
pub fn keep_one_count(measurements: &mut Measurements, files: &Files) {
    let callees = FxHashSet::from_iter(measurements.arcs.keys().map(|arc| arc.callee));
    let callees = Vec::from_iter(BTreeSet::from_iter(callees));
    let mut entries = FxHashSet::<Place>::default();
    for in_file in callees.chunk_by(|one, next| one.code == next.code) {
        let image = files.get(in_file[0].code);
        if !image.instrumented {
            continue;
        }
        for &[callee, next] in in_file.array_windows() {
            let ElfAddr(address) = callee.address;
            // One symbol may cover several entries, each with its own unwind rules.
            let listed = image.cfi().function_at(address).map(|entry| entry.addresses);
            let named = || Some(image.symbols().containing(address)?.addresses.clone());
            if let Some(function) = listed.or_else(named)
                && ENTRY_OFFSETS.contains(&(address - function.start))
                && function.contains(&next.address.0)
            {
                entries.insert(callee);
            }
        }
    }
    if !entries.is_empty() {
        measurements.arcs.retain(|arc, _| !entries.contains(&arc.callee));
    }
}
