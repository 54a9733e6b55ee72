//! The instructions that the page holds: those of the costliest functions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::weights::Weight;
use crate::profile::{
    ElfAddr, Flow, Function, FunctionId, Instruction, ModuleId, SourcePlace, printable,
};
use crate::report::View;
use crate::report::source::Sources;

/// The fewest bytes that a function counts for.
const SMALLEST: usize = 64;

/// A source line that has instructions.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Place {
    path: String,
    number: u32,
    text: String,
    /// The name of the inlined function that it is in.
    inlined: Option<String>,
}

/// It is written as a list, since names would make up most of a page's size.
#[derive(Serialize)]
struct Row(
    /// Its bytes. Each instruction follows the one before.
    u64,
    String,
    /// Whether it is a conditional branch.
    bool,
    /// An index into [`Listing::places`].
    Option<usize>,
    /// The measured locations within its bytes.
    Vec<u32>,
);

#[derive(Default, Serialize)]
pub struct Listing {
    /// The function's address in hexadecimal, since it may not fit a number of JavaScript's.
    start: String,
    /// Empty if a warning says why.
    rows: Vec<Row>,
    places: Vec<Place>,
    warnings: Vec<String>,
}

/// The measured locations of one function.
#[derive(Default)]
struct Measured {
    weight: Weight,
    locations: BTreeSet<(ElfAddr, u32)>,
}

impl Measured {
    /// A caller's address is in the last byte of its call.
    fn within(&self, instruction: &Instruction) -> Vec<u32> {
        let inside = self.locations.range((instruction.address, 0)..(instruction.end(), 0));
        inside.map(|&(_, location)| location).collect()
    }
}

fn describe(place: &SourcePlace, module: ModuleId, sources: &mut Sources) -> Place {
    let file = sources.get_path(&place.path, module);
    Place {
        path: printable(&file.path),
        number: place.line,
        text: file.line(place.line).unwrap_or_default().trim_start().into(),
        inlined: place.inlined.as_deref().map(printable),
    }
}

fn listing(
    function: &Function,
    code: &[Instruction],
    measured: &Measured,
    sources: &mut Sources,
) -> Listing {
    let (mut rows, mut places) = (Vec::new(), IndexSet::new());
    for instruction in code {
        let place = instruction.source.as_ref();
        let place = place.map(|place| describe(place, function.module, sources));
        rows.push(Row(
            instruction.length,
            printable(&instruction.text),
            matches!(instruction.flow, Flow::Branch(_)),
            place.map(|place| places.insert_full(place).0),
            measured.within(instruction),
        ));
    }
    let warnings = sources.warnings_about(code.iter(), function.module);
    Listing {
        start: format!("{:x}", function.start.0),
        rows,
        places: places.into_iter().collect(),
        warnings: warnings.iter().map(|warning| printable(warning)).collect(),
    }
}

/// By function, for as many as have no more than `room` bytes of code together.
pub fn of(
    view: &View,
    weights: &[Option<Weight>],
    sources: &mut Sources,
    mut room: usize,
) -> BTreeMap<u32, Listing> {
    let profile = view.profile;
    let mut functions = FxHashMap::<FunctionId, Measured>::default();
    for ((location, weight), id) in profile.locations.iter().zip(weights).zip(0..) {
        if let Some(weight) = weight.filter(|_| view.selection.shows(location.function)) {
            let measured = functions.entry(location.function).or_default();
            measured.weight.add(weight);
            measured.locations.insert((location.address, id));
        }
    }
    let mut ranked = Vec::from_iter(functions);
    ranked.sort_unstable_by_key(|(id, measured)| (Reverse(measured.weight), *id));

    let mut listings = BTreeMap::new();
    for (id, measured) in ranked {
        let function = &profile[id];
        // Even a function that has no code to show takes some room.
        let Some(left) = room.checked_sub((function.size as usize).max(SMALLEST)) else { continue };
        room = left;
        let listing = match sources.instructions(id) {
            Ok(code) => listing(function, &code, &measured, sources),
            Err(why) => {
                Listing { warnings: vec![printable(&why.to_string())], ..Listing::default() }
            }
        };
        listings.insert(id.0, listing);
    }
    listings
}
