//! Adding the names and lines that a finished profile lacks.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::lines::note_start;
use super::{Lines, Servers, UNKNOWN, aliases_of, demangle, inlined_function};
use crate::elf::{Image, has_build_id};
use crate::profile::*;
use crate::sys::open_regular;

/// What to look for, in one module.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Nothing,
    Names,
    NamesAndLines,
}

/// What one module has gained, and what it still lacks.
#[derive(Default)]
pub struct Gain {
    pub module: Module,
    pub named: usize,
    pub nameless: usize,
    /// How many of its instructions have got their lines.
    pub located: usize,
    /// Why its debug information gave less than it should.
    pub fault: Option<String>,
    /// Before, it had no lines, or a note that some are missing.
    pub lacked_lines: bool,
}

/// Finds debug files, and keeps what it has read of them for further profiles.
pub struct Completer {
    /// Files that the user has named.
    given: Vec<PathBuf>,
    servers: Option<Arc<Servers>>,
    /// By build-id.
    images: HashMap<Vec<u8>, Option<Image>>,
    lines: Lines,
}

/// Whether it is known only by its address.
pub fn is_nameless(function: &Function) -> bool {
    !function.inlined
        && (function.symbol == UNKNOWN
            || function.symbol.ends_with(&format!("+{:#x}", function.start.0)))
}

/// What is worth a download in passing: names for the files whose nameless functions have calls or
/// waits or are on 1% of the stacks, and `with_lines` the lines of counted files that have none.
pub fn worth_fetching(profile: &Profile, with_lines: bool) -> Vec<Want> {
    let nameless = Vec::from_iter(profile.functions.iter().map(is_nameless));
    let module_of = |at: &Location| profile[at.function].module.index();
    let mut samples = vec![(0, usize::MAX); profile.modules.len()];
    for (index, stack) in profile.stacks.iter().enumerate() {
        for at in profile.walk(stack.leaf).filter(|at| nameless[at.function.index()]) {
            let (sum, last) = &mut samples[module_of(at)];
            if std::mem::replace(last, index) != index {
                *sum += stack.samples;
            }
        }
    }
    let all: u64 = profile.stacks.iter().map(|stack| stack.samples).sum();
    let by_time = |&(sum, _): &(u64, _)| if sum > all / 100 { Want::Names } else { Want::Nothing };
    let mut wants = Vec::from_iter(samples.iter().map(by_time));
    let callees = profile.arcs.iter().map(|arc| &profile[arc.callee]);
    for at in callees.filter(|at| nameless[at.function.index()]) {
        wants[module_of(at)] = Want::Names;
    }
    for at in profile.waits.iter().flat_map(|wait| profile.walk(wait.leaf)) {
        if nameless[at.function.index()] {
            wants[module_of(at)] = Want::Names;
        }
    }
    let mut has_lines = vec![false; profile.modules.len()];
    profile.locations.iter().for_each(|at| has_lines[module_of(at)] |= !at.lines.is_empty());
    for (index, module) in profile.modules.iter().enumerate() {
        let is_faulty = || profile.runs.iter().flat_map(|run| &run.notes).any(is_note_on(module));
        if with_lines && module.instrumented && (!has_lines[index] || is_faulty()) {
            wants[index] = Want::NamesAndLines;
        }
    }
    wants
}

fn is_note_on(module: &Module) -> impl Fn(&String) -> bool + use<> {
    let start = note_start(module.name());
    move |note| note.starts_with(&start)
}

/// Gives a nameless function its symbol. The code that was under `[unknown]` may be several.
fn name(profile: &mut Profile, id: LocationId, is_callee: bool, image: &Image) -> Option<()> {
    let Location { function: old_id, address, .. } = profile[id];
    let old = &profile[old_id];
    // With no size, a symbol may seem to reach over the next function too.
    let symbol = (image.symbols().containing(address.0))
        .filter(|symbol| !symbol.guessed || symbol.addresses.start == old.start.0)?;
    let size =
        if symbol.guessed { old.size } else { symbol.addresses.end - symbol.addresses.start };
    let new = Function {
        symbol: symbol.name.to_string(),
        name: demangle(&symbol.name),
        aliases: aliases_of(image, symbol),
        start: ElfAddr(symbol.addresses.start),
        size,
        instrumented: is_callee || old.instrumented && old.symbol != UNKNOWN,
        ..old.clone()
    };
    let new_id = FunctionId::at(profile.functions.len());
    profile.functions.push(new);
    let location = &mut profile.locations[id.index()];
    location.function = new_id;
    for line in location.lines.iter_mut().filter(|line| line.function == old_id) {
        line.function = new_id;
    }
    Some(())
}

/// Drops the functions that no location refers to, unless they are there to show that they were not counted, and
/// makes rows that are alike into one.
fn tidy(mut profile: Profile) -> Result<Profile> {
    let (old, mut places) = (std::mem::take(&mut profile.functions), HashMap::new());
    for location in &mut profile.locations {
        let inner = location.lines.iter_mut().map(|line| &mut line.function);
        for id in inner.chain([&mut location.function]) {
            *id = *places.entry(*id).or_insert_with(|| {
                profile.functions.push(old[id.index()].clone());
                FunctionId::at(profile.functions.len() - 1)
            });
        }
    }
    let is_uncounted = |function: &Function| !function.instrumented && !function.inlined;
    profile.functions.extend(old.into_iter().filter(|row| is_uncounted(row) && !is_nameless(row)));
    let mut merger = Merger::default();
    merger.add(profile);
    merger.finish()
}

impl Completer {
    pub fn new(given: Vec<PathBuf>, servers: Option<Arc<Servers>>) -> Completer {
        Completer {
            lines: Lines::asking(servers.clone(), given.clone()),
            given,
            servers,
            images: HashMap::new(),
        }
    }

    /// The file of the module's build that knows most. Only a build-id shows that it is that build.
    fn find(&self, module: &Module) -> Option<Image> {
        let open = |file: File| Image::open_for_names(file, module.path.clone()).ok();
        let paths = self.given.iter().cloned().chain([module.path.clone().into()]);
        let files = paths.filter_map(|path| open_regular(&path).ok());
        let own = files.filter(|file| has_build_id(file, &module.build_id)).filter_map(open);
        let mut found = Vec::from_iter(own);
        let mut gone = Image::missing(module.path.clone());
        gone.build_id = module.build_id.clone();
        found.extend(found.last().unwrap_or(&gone).debug_file().and_then(open));
        if let Some(servers) = &self.servers
            && !found.iter().any(Image::has_debug_info)
        {
            found.extend(servers.debug_file(&module.build_id, module.name()).and_then(open));
        }
        found.into_iter().max_by_key(|image| (image.has_debug_info(), image.has_symbols()))
    }

    fn complete_module(
        &mut self,
        profile: &mut Profile,
        places: &[LocationId],
        want: Want,
        gain: &mut Gain,
    ) {
        let module = &gain.module;
        if !self.images.contains_key(&module.build_id) {
            self.images.insert(module.build_id.clone(), self.find(module));
        }
        let Some(image) = &self.images[&module.build_id] else { return };
        self.lines.check(image);
        let callees = FxHashSet::from_iter(profile.arcs.iter().map(|arc| arc.callee));
        for &id in places {
            if is_nameless(&profile[profile[id].function]) {
                name(profile, id, callees.contains(&id), image);
            }
            let Location { function: holder, address, ref lines } = profile[id];
            let found = (want == Want::NamesAndLines).then(|| self.lines.at(image, address));
            let Some(found) = found.filter(|found| found.len() > lines.len()) else { continue };
            gain.located += 1;
            let mut lines = Vec::new();
            for line in found {
                let function = line.inlined.map_or(holder, |symbol| {
                    profile.functions.push(inlined_function(profile[holder].module, symbol));
                    FunctionId::at(profile.functions.len() - 1)
                });
                profile.sources.push(line.path);
                let source = SourceId::at(profile.sources.len() - 1);
                lines.push(Line { function, source, number: line.number });
            }
            profile.locations[id.index()].lines = lines;
        }
        let id = profile[profile[places[0]].function].module;
        let anchor = &mut profile.modules[id.index()].anchor;
        if module.instrumented && anchor.0 == 0 {
            *anchor = image.symbols().init.unwrap_or_default();
        }
        // A fault in today's files takes nothing from a profile that has its lines already.
        let was_incomplete = gain.lacked_lines || gain.located > 0;
        if want == Want::NamesAndLines && image.has_debug_info() && was_incomplete {
            gain.fault = self.lines.fault(image).map(|fault| fault.describe(true));
            let note =
                gain.fault.iter().map(|fault| format!("{}{fault}.", note_start(module.name())));
            let is_outdated = is_note_on(module);
            profile.runs.iter_mut().for_each(|run| run.notes.retain(|note| !is_outdated(note)));
            profile.runs[0].notes.extend(note);
        }
    }

    /// `wants` has an entry for each module. No measurement changes, but rows may get other ids.
    pub fn complete(
        &mut self,
        mut profile: Profile,
        wants: &[Want],
    ) -> Result<(Profile, Vec<Gain>)> {
        let mut places = vec![Vec::new(); profile.modules.len()];
        for (index, location) in profile.locations.iter().enumerate() {
            places[profile[location.function].module.index()].push(LocationId::at(index));
        }
        let mut gains = Vec::new();
        for ((places, &want), module) in places.iter().zip(wants).zip(profile.modules.clone()) {
            if places.is_empty() || want == Want::Nothing || module.path.starts_with('[') {
                continue;
            }
            let nameless = |profile: &Profile| {
                let functions = places.iter().map(|&id| profile[id].function);
                let nameless = functions.filter(|&id| is_nameless(&profile[id]));
                nameless.collect::<FxHashSet<_>>().len()
            };
            let (before, mut gain) = (nameless(&profile), Gain { module, ..Gain::default() });
            gain.lacked_lines = places.iter().all(|&id| profile[id].lines.is_empty())
                || profile.runs.iter().flat_map(|run| &run.notes).any(is_note_on(&gain.module));
            if !gain.module.build_id.is_empty() && (before > 0 || want == Want::NamesAndLines) {
                self.complete_module(&mut profile, places, want, &mut gain);
            }
            gain.nameless = nameless(&profile);
            gain.named = before - gain.nameless;
            gains.push(gain);
        }
        let has_changed = gains.iter().any(|gain| gain.named + gain.located > 0);
        Ok((if has_changed { tidy(profile)? } else { profile }, gains))
    }
}
