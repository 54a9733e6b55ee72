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

/// The names of some of the kernel's addresses. Finding any takes reading all its symbols.
pub struct KernelPart {
    names: HashMap<u64, Named>,
    note: Option<Note>,
}

impl KernelPart {
    pub fn read(addresses: BTreeSet<u64>, with_lines: bool) -> KernelPart {
        match Kernel::running().and_then(|kernel| kernel.names(addresses, with_lines)) {
            Ok(found) => KernelPart {
                names: found.by_address,
                note: found.fault.map(|why| Note::NoKernelLines(Cause::of(why))),
            },
            Err(why) => KernelPart {
                names: HashMap::new(),
                note: Some(Note::NamesIgnored(KALLSYMS.into(), Cause::of(why))),
            },
        }
    }
}

/// `images` are the files that the measurements refer to.
pub fn kernel_addresses(measurements: &Measurements, images: &[Code]) -> BTreeSet<u64> {
    let kernel = images.iter().find(|code| code.path == KERNEL).map(|code| code.id);
    let places = measurements.frames.iter().map(|(place, _)| place);
    let places = places.filter(|place| Some(place.code) == kernel && place.address.0 != 0);
    places.map(|place| place.address.0).collect()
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
    kernel: Option<&KernelPart>,
) -> (FxHashMap<Place, Named>, BTreeSet<Note>) {
    let fileless = images.iter().filter(|code| code.perf_map.is_some() || code.path == KERNEL);
    let mut wanted: BTreeMap<CodeId, (&Code, BTreeSet<u64>)> =
        fileless.map(|code| (code.id, (code, BTreeSet::new()))).collect();
    for (place, _) in measurements.places().filter(|(place, _)| place.address.0 != 0) {
        wanted.entry(place.code).and_modify(|(_, addresses)| _ = addresses.insert(place.address.0));
    }
    let mut names = FxHashMap::default();
    let mut notes = BTreeSet::new();
    let mut without_map = BTreeSet::new();
    for (code, addresses) in wanted.into_values().filter(|(_, addresses)| !addresses.is_empty()) {
        let place = |address| Place { code: code.id, address: crate::profile::ElfAddr(address) };
        let Some(map) = &code.perf_map else {
            let Some(kernel) = kernel else { continue };
            let named = |address| Some((place(address), kernel.names.get(&address)?.clone()));
            names.extend(addresses.into_iter().filter_map(named));
            notes.extend(kernel.note.clone());
            continue;
        };
        match of_generated_code(map, addresses, &mut notes) {
            Ok(Some(found)) => names.extend(found.into_iter().map(|(at, name)| (place(at), name))),
            Ok(None) => _ = without_map.insert(code.id),
            Err(why) => _ = notes.insert(Note::NamesIgnored(map.path(), Cause::of(why))),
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
