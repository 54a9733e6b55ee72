//! Names for the code that has no file: the kernel's, and what a process generates.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::replay::{Cause, Measurements, Note};
use crate::symbolize::{KALLSYMS, Kernel, Named};
use crate::target::files::{Code, CodeId, KERNEL};
use crate::target::perf_map::PerfMap;
use crate::target::space::Place;

/// Generated code that has no name gets a note if it has more than this share of the samples.
const NOTABLE_SHARE: f64 = 0.02;

fn of_kernel(
    addresses: BTreeSet<u64>,
    with_lines: bool,
    notes: &mut BTreeSet<Note>,
) -> Result<HashMap<u64, Named>> {
    let found = Kernel::running()?.names(addresses, with_lines)?;
    notes.extend(found.fault.map(|why| Note::NoKernelLines(Cause::of(why))));
    Ok(found.by_address)
}

/// `None` if the process has written no map.
fn of_generated_code(
    map: &PerfMap,
    addresses: BTreeSet<u64>,
    notes: &mut BTreeSet<Note>,
) -> Result<Option<HashMap<u64, Named>>> {
    let Some(found) = map.names(addresses)? else { return Ok(None) };
    notes.extend(found.is_ambiguous.then_some(Note::ReusedAddresses));
    let names = found.by_address.into_iter();
    Ok(Some(names.map(|(address, name)| (address, Named::without_lines(name))).collect()))
}

/// The names of those places that have one. `images` are the files that the measurements refer to.
pub fn names(
    measurements: &Measurements,
    images: &[Code],
    with_lines: bool,
) -> (FxHashMap<Place, Named>, BTreeSet<Note>) {
    let fileless = images.iter().filter(|code| code.perf_map.is_some() || code.path == KERNEL);
    let mut wanted: BTreeMap<CodeId, (&Code, BTreeSet<u64>)> =
        fileless.map(|code| (code.id, (code, BTreeSet::new()))).collect();
    for (place, _) in measurements.places().filter(|(place, _)| place.address.0 != 0) {
        wanted.entry(place.code).and_modify(|(_, addresses)| _ = addresses.insert(place.address.0));
    }
    let (mut names, mut notes, mut without_map) =
        (FxHashMap::default(), BTreeSet::new(), BTreeSet::new());
    for (code, addresses) in wanted.into_values().filter(|(_, addresses)| !addresses.is_empty()) {
        let (path, found) = match &code.perf_map {
            None => (KALLSYMS.into(), of_kernel(addresses, with_lines, &mut notes).map(Some)),
            Some(map) => (map.path(), of_generated_code(map, addresses, &mut notes)),
        };
        let place = |address| Place { code: code.id, address: crate::profile::ElfAddr(address) };
        match found {
            Ok(Some(found)) => names.extend(found.into_iter().map(|(at, name)| (place(at), name))),
            Ok(None) => _ = without_map.insert(code.id),
            Err(why) => _ = notes.insert(Note::NamesIgnored(path, Cause::of(why))),
        }
    }
    let (mut nameless, mut all) = (0, 0);
    for (&(_, leaf, _), samples) in &measurements.samples {
        let is_nameless = without_map.contains(&measurements.frames[leaf.index()].0.code);
        (nameless, all) =
            (nameless + samples.total() * u64::from(is_nameless), all + samples.total());
    }
    notes
        .extend((nameless as f64 > NOTABLE_SHARE * all.max(500) as f64).then_some(Note::NoPerfMap));
    (names, notes)
}
