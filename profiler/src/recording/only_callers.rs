//! Completing cut stacks from the counts. A function that only one other has ever called can be
//! under no other, so this needs no guess.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::*;

/// The functions after which only libc's start-up code comes.
const ROOTS: [&str; 2] = ["main", "start_thread"];

/// The calls that lead to a function, apart from its own.
#[derive(Clone, Copy)]
enum Callers {
    OneSite(LocationId),
    OneFunction(FunctionId),
    Several,
}

fn callers(profile: &Profile) -> FxHashMap<FunctionId, Callers> {
    let mut callers = FxHashMap::default();
    for arc in &profile.arcs {
        let (caller, callee) = (profile[arc.caller].function, profile[arc.callee].function);
        if caller != callee {
            let known = callers.entry(callee).or_insert(Callers::OneSite(arc.caller));
            *known = match *known {
                _ if profile[caller].size == 0 || profile[callee].size == 0 => Callers::Several,
                Callers::OneSite(site) if site == arc.caller => *known,
                Callers::OneSite(site) if profile[site].function == caller => {
                    Callers::OneFunction(caller)
                }
                Callers::OneFunction(only) if only == caller => *known,
                Callers::OneSite(_) | Callers::OneFunction(_) | Callers::Several => {
                    Callers::Several
                }
            };
        }
    }
    callers
}

/// Every call of the counted functions must be among the profile's arcs, from the start of each process.
pub fn complete_stacks(profile: &mut Profile) {
    let (callers, mut whole_functions) = (callers(profile), FxHashMap::default());
    let mut frames = FxHashMap::from_iter(profile.frames.iter().copied().zip((0..).map(FrameId)));
    let mut stacks = [&mut profile.stacks, &mut profile.waits].map(std::mem::take);
    for stack in stacks.iter_mut().flatten().filter(|stack| stack.kind.truncated) {
        let outwards = std::iter::successors(Some(stack.leaf), |&id| profile[id].caller);
        let mut path = Vec::from_iter(outwards.map(|id| profile[id].location));
        let mut function = profile[path[path.len() - 1]].function;
        let mut seen = FxHashSet::default();
        while path.len() < MAX_DEPTH && seen.insert(function) {
            let site = match callers.get(&function) {
                Some(&Callers::OneSite(site)) => site,
                // Which of its lines made the call is not known.
                Some(&Callers::OneFunction(function)) => {
                    *whole_functions.entry(function).or_insert_with(|| {
                        let address = profile[function].start;
                        profile.locations.push(Location { function, address, lines: Vec::new() });
                        LocationId::at(profile.locations.len() - 1)
                    })
                }
                Some(Callers::Several) | None => break,
            };
            path.push(site);
            function = profile[site].function;
            stack.kind.truncated &= !ROOTS.contains(&&*profile[function].symbol);
        }
        let push = |caller, location| {
            let frame = Frame { location, caller };
            Some(*frames.entry(frame).or_insert_with(|| {
                profile.frames.push(frame);
                FrameId::at(profile.frames.len() - 1)
            }))
        };
        stack.leaf = path.into_iter().rev().fold(None, push).unwrap_or(stack.leaf);
    }
    [profile.stacks, profile.waits] = stacks;
}
