//! Telling functions apart.

use rustc_hash::FxHashMap;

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
        let namesakes = profile.functions.iter().map(|it| !it.inlined && counts[&*it.name] > 1);
        let builds = census(profile.modules.iter().map(|module| module.name()));
        let modules = profile.modules.iter().map(|module| match builds[module.name()] {
            1 => module.name().into(),
            _ if module.build_id.is_empty() => module.path.clone(),
            _ => format!("{}@{:.BUILD_DIGITS$}", module.name(), module.build()),
        });
        Names { profile, namesakes: namesakes.collect(), modules: modules.collect() }
    }

    /// What to say after a function's name. That is nothing for most of the program's own.
    pub fn qualifier(&self, id: FunctionId) -> String {
        let function = &self.profile[id];
        let module = &self.modules[function.module.index()];
        let program = self.profile.processes.first().and_then(|it| it.executables.last());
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

    pub fn label(&self, before: &'static str, id: FunctionId) -> Label {
        let qualifier = Some(self.qualifier(id)).filter(|it| !it.is_empty());
        Label {
            before,
            after: qualifier.map(|it| format!(" ({it})")).unwrap_or_default(),
            needs_after: self.namesakes[id.index()],
            ..Label::plain(&self.profile[id].name)
        }
    }
}
