//! Telling functions apart.

use rustc_hash::FxHashMap;

use super::aliases;
use super::shorten::Shortener;
use super::table::Label;
use crate::profile::{FunctionId, Profile};

/// As much of a build-id as tells builds apart.
const BUILD_DIGITS: usize = 8;

pub struct Names<'a> {
    profile: &'a Profile,
    /// By function, whether another has its name.
    namesakes: Vec<bool>,
    /// Each module's name, with its build if another has the same.
    modules: Vec<String>,
    shortener: Shortener<'a>,
}

fn census<'a>(names: impl Iterator<Item = &'a str>) -> FxHashMap<&'a str, usize> {
    let mut counts = FxHashMap::default();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

impl<'a> Names<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let functions = profile.functions.iter().filter(|function| !function.inlined);
        let counts = census(functions.map(|function| &*function.name));
        let namesakes = profile
            .functions
            .iter()
            .map(|function| !function.inlined && counts[&*function.name] > 1);
        let builds = census(profile.modules.iter().map(|module| module.name()));
        let modules = profile.modules.iter().map(|module| match builds[module.name()] {
            1 => module.name().into(),
            _ if module.build_id.is_empty() => module.path.clone(),
            _ => format!("{}@{:.BUILD_DIGITS$}", module.name(), module.build()),
        });
        let shortener = Shortener::new(
            profile.functions.iter().map(|function| (&*function.name, function.inlined)),
        );
        Names { profile, namesakes: namesakes.collect(), modules: modules.collect(), shortener }
    }

    /// A function's name in `width` columns, cut so that no function of another name looks like it.
    pub fn short(&self, id: FunctionId, width: usize) -> String {
        self.shortener.fit(id.index(), width, false)
    }

    /// What to say after a function's name. That is nothing for most of the program's own.
    pub fn qualifier(&self, id: FunctionId) -> String {
        let place = self.place(id);
        match aliases::mention(self.profile, id) {
            None => place,
            Some(others) if place.is_empty() => others,
            Some(others) => format!("{others}, {place}"),
        }
    }

    fn place(&self, id: FunctionId) -> String {
        let function = &self.profile[id];
        let module = &self.modules[function.module.index()];
        let program = self.profile.processes.first().and_then(|process| process.executables.last());
        if function.inlined {
            "inlined".into()
        } else if self.namesakes[id.index()] {
            format!("{module}+{:#x}", function.start.0)
        } else if program == Some(&function.module) || function.name.starts_with(module) {
            String::new()
        } else {
            module.clone()
        }
    }

    pub fn label(&self, before: &'static str, id: FunctionId) -> Label<'_> {
        let qualifier = self.qualifier(id);
        Label {
            before,
            after: if qualifier.is_empty() { qualifier } else { format!(" ({qualifier})") },
            needs_after: self.profile[id].inlined || !aliases::others(self.profile, id).is_empty(),
            has_namesake: self.namesakes[id.index()],
            among: Some((&self.shortener, id.index())),
            ..Label::plain(&self.profile[id].name)
        }
    }
}
