//! Which gmon files a recording leaves, and what gprof will misread in them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::format::gmon::is_misread;
use crate::profile::{ModuleId, Profile};

/// The first `-pg` program gets `path`, and every other `-pg` module that with its name added.
/// With `always`, the command's own program gets `path` if no `-pg` program ran.
pub fn files(profile: &Profile, path: &Path, always: bool) -> Vec<(ModuleId, PathBuf)> {
    let mut programs = profile.processes.iter().flat_map(|process| &process.executables).copied();
    let own = profile.processes.first().and_then(|process| process.executables.last()).copied();
    let main = programs.find(|&id| profile[id].instrumented).or(own.filter(|_| always));
    let others = (0..profile.modules.len())
        .map(ModuleId::at)
        .filter(|&id| profile[id].instrumented && Some(id) != main);

    let mut taken = HashSet::new();
    let mut files = Vec::from_iter(main.map(|id| (id, path.to_owned())));
    for id in others {
        let name = profile[id].name();
        let mut names =
            (1..).map(|number| if number == 1 { name.into() } else { format!("{name}.{number}") });
        let free: String =
            names.find(|name: &String| taken.insert(name.clone())).unwrap_or_default();
        files.push((id, path.with_added_extension(free)));
    }
    files
}

/// A warning about the functions that gprof has no row for, if they matter.
pub fn caveat(profile: &Profile) -> Option<String> {
    let callees = profile.arcs.iter().map(|arc| arc.callee);
    let leaves = profile.stacks.iter().map(|stack| profile[stack.leaf].location);
    let mut functions = callees.chain(leaves).map(|id| &profile[profile[id].function]);
    let is_clone =
        |symbol: &str| !symbol.starts_with('.') && !symbol.contains("+0x") && is_misread(symbol);
    let clone = functions
        .find(|function| profile[function.module].instrumented && is_clone(&function.symbol))?;
    Some(format!(
        "gprof charges compiler clones such as {} to the function before them. arcprof's own \
         report does not.",
        clone.symbol
    ))
}
