//! Folding functions into their callers.

use rustc_hash::FxHashMap;

use crate::profile::{
    ElfAddr, Frame, FrameId, Function, FunctionId, Location, LocationId, Module, ModuleId, Profile,
};

/// The function that stands for hidden ones, where no caller can.
pub const HIDDEN: &str = "[hidden code]";

/// From where a hidden function is reached, by way of hidden functions alone.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Site(LocationId),
    /// From several places in one function.
    Function(FunctionId),
    Unknown,
}

impl Origin {
    fn function(self, profile: &Profile) -> Option<FunctionId> {
        match self {
            Origin::Site(site) => Some(profile[site].function),
            Origin::Function(id) => Some(id),
            Origin::Unknown => None,
        }
    }

    /// The place that takes over a hidden function's amounts. A caller that has none of its own can't.
    fn place_for_amounts(self, profile: &Profile) -> Option<Location> {
        let function = self.function(profile)?;
        let Function { module, start, .. } = profile[function];
        let mut coverages = profile.coverages.iter().filter(|row| row.module == module).peekable();
        if coverages.peek().is_none() || !coverages.all(|coverage| coverage.has(start)) {
            return None;
        }
        let lines = match self {
            Origin::Site(site) => profile[site].lines.clone(),
            Origin::Function(_) | Origin::Unknown => Vec::new(),
        };
        Some(Location { function, address: ElfAddr(0), lines })
    }

    fn or(self, other: Origin, profile: &Profile) -> Origin {
        let shared = self.function(profile).filter(|&id| other.function(profile) == Some(id));
        if self == other { self } else { shared.map_or(Origin::Unknown, Origin::Function) }
    }
}

/// The origin of each hidden function that has one. Samples can miss a caller, so the origin of a
/// function whose calls were not counted is never known.
fn origins(profile: &Profile, hidden: &[bool]) -> FxHashMap<FunctionId, Origin> {
    let function = |id: LocationId| profile[id].function;
    let mut is_counted = vec![false; hidden.len()];
    profile.arcs.iter().for_each(|arc| is_counted[function(arc.callee).index()] = true);
    let uncounted = (0..hidden.len()).filter(|&at| hidden[at] && !is_counted[at]);
    let mut waiting = Vec::from_iter(uncounted.map(|at| (FunctionId::at(at), Origin::Unknown)));

    let counted = profile.arcs.iter().map(|arc| (arc.caller, arc.callee));
    let frames = profile.frames.iter();
    let sampled =
        frames.filter_map(|frame| Some((profile[frame.caller?].location, frame.location)));
    let mut callees = FxHashMap::<_, Vec<_>>::default();
    for (site, callee) in
        counted.chain(sampled).filter(|&(_, callee)| hidden[function(callee).index()])
    {
        if hidden[function(site).index()] {
            callees.entry(function(site)).or_default().push(function(callee));
        } else {
            waiting.push((function(callee), Origin::Site(site)));
        }
    }
    let mut origins = FxHashMap::<_, Origin>::default();
    while let Some((id, origin)) = waiting.pop() {
        let origin = origins.get(&id).map_or(origin, |known| known.or(origin, profile));
        if origins.insert(id, origin) != Some(origin) {
            waiting.extend(callees.get(&id).into_iter().flatten().map(|&callee| (callee, origin)));
        }
    }
    origins
}

/// A place in a function that has no line.
fn add_location(profile: &mut Profile, function: FunctionId) -> LocationId {
    let address = profile[function].start;
    profile.locations.push(Location { function, address, lines: Vec::new() });
    LocationId::at(profile.locations.len() - 1)
}

fn add_stand_in(profile: &mut Profile) -> LocationId {
    profile.modules.push(Module { path: HIDDEN.into(), ..Module::default() });
    profile.functions.push(Function {
        module: ModuleId::at(profile.modules.len() - 1),
        symbol: HIDDEN.into(),
        name: HIDDEN.into(),
        start: ElfAddr(0),
        size: 0,
        instrumented: false,
        chosen_by: Vec::new(),
        aliases: Vec::new(),
        inlined: false,
    });
    add_location(profile, FunctionId::at(profile.functions.len() - 1))
}

/// Gives the time of the `hidden` functions to their nearest callers that are shown, and drops their
/// calls. With `inlines`, code that is shown stays so where it was inlined into a hidden function.
///
/// A call that hidden code makes goes to the function that led there, if only one can have. Otherwise
/// it is from [`HIDDEN`], which is added at the end of the functions. Other ids stay as they were.
pub fn hide(profile: &mut Profile, hidden: &[bool], inlines: bool) {
    let is_hidden =
        |profile: &Profile, id: LocationId| hidden.get(profile[id].function.index()) == Some(&true);
    let origins = origins(profile, hidden);
    let is_shown = |id: LocationId| !hidden[profile.locations[id.index()].function.index()];
    profile.arcs.retain(|arc| is_shown(arc.callee));
    profile.timings.retain(|timing| is_shown(timing.callee));
    profile.slow_calls.retain(|call| is_shown(call.callee));
    for location in &mut profile.locations {
        location.lines.retain(|line| !hidden[line.function.index()]);
        if let Some(line) =
            location.lines.last().filter(|_| inlines && hidden[location.function.index()])
        {
            location.function = line.function;
        }
    }

    let (stand_in, mut places) = (add_stand_in(profile), FxHashMap::default());
    let mut arcs = std::mem::take(&mut profile.arcs);
    for arc in &mut arcs {
        if is_hidden(profile, arc.caller) {
            arc.caller = match origins.get(&profile[arc.caller].function) {
                Some(&Origin::Site(site)) => site,
                Some(&Origin::Function(id)) => {
                    *places.entry(id).or_insert_with(|| add_location(profile, id))
                }
                Some(Origin::Unknown) | None => stand_in,
            };
        }
    }
    profile.arcs = arcs;

    // Amounts have no stacks, so they go the way of the calls. Their new places have no address, since no
    // instruction of the caller has run for them.
    let (mut blocks, mut new_places) = (std::mem::take(&mut profile.blocks), FxHashMap::default());
    for id in blocks.iter_mut().flat_map(|block| &mut block.locations) {
        if is_hidden(profile, *id) {
            let function = profile[*id].function;
            *id = *new_places.entry(function).or_insert_with(|| {
                let place =
                    origins.get(&function).and_then(|origin| origin.place_for_amounts(profile));
                place.map_or(stand_in, |location| {
                    profile.locations.push(location);
                    LocationId::at(profile.locations.len() - 1)
                })
            });
        }
    }
    profile.blocks = blocks;

    // For each frame, the innermost one that is left of its stack.
    let mut left: Vec<Option<FrameId>> = Vec::with_capacity(profile.frames.len());
    for at in 0..profile.frames.len() {
        let caller = profile.frames[at].caller.and_then(|id| left[id.index()]);
        profile.frames[at].caller = caller;
        let is_gone = is_hidden(profile, profile.frames[at].location);
        left.push(if is_gone { caller } else { Some(FrameId::at(at)) });
    }
    let rootless = FrameId::at(profile.frames.len());
    profile.frames.push(Frame { location: stand_in, caller: None });
    for stack in profile.stacks.iter_mut().chain(&mut profile.waits) {
        stack.leaf = left[stack.leaf.index()].unwrap_or(rootless);
    }
}
