//! Which modules of a profile get a gmon file, and what those files are called.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::profile::{Module, ModuleId, Profile};

/// The number that tells a module's file from that of an earlier module with the same name.
/// Scripts read these names, so `record` and the daemon each keep their own kind.
#[derive(Clone, Copy)]
pub enum Numbering {
    /// The second gets `.2`, the third `.3`, and so on.
    InOrder,
    /// Each gets its index among the profile's modules.
    ByModule,
}

/// `main` gets `path`, and every other `-pg` module gets that with its name added.
pub fn file_names(
    profile: &Profile,
    main: Option<ModuleId>,
    path: &Path,
    name_of: impl Fn(&Module) -> String,
    numbering: Numbering,
) -> Vec<(ModuleId, PathBuf)> {
    let mut files = Vec::from_iter(main.map(|id| (id, path.to_owned())));
    let mut taken = HashSet::new();
    let modules = (0..profile.modules.len()).map(ModuleId::at);
    for id in modules.filter(|&id| profile[id].instrumented && Some(id) != main) {
        let name = name_of(&profile[id]);
        let mut number = match numbering {
            Numbering::InOrder => 2,
            Numbering::ByModule => id.index(),
        };
        let mut ending = name.clone();
        while !taken.insert(ending.clone()) {
            ending = format!("{name}.{number}");
            number += 1;
        }
        let mut file = path.as_os_str().to_owned();
        file.push(format!(".{ending}"));
        files.push((id, file.into()));
    }
    files
}

/// The module that a gmon file is about, among those that are allowed: a `-pg` program if there is
/// one, or else a `-pg` library, or else the command's own program.
pub fn main_module(profile: &Profile, allowed: impl Fn(ModuleId) -> bool) -> Option<ModuleId> {
    let mut used = vec![false; profile.modules.len()];
    let callees = profile.arcs.iter().map(|arc| arc.callee);
    for id in callees.chain(profile.stacks.iter().map(|stack| profile[stack.leaf].location)) {
        used[profile[profile[id].function].module.index()] = true;
    }
    let programs = profile.processes.iter().flat_map(|process| process.executables.iter().rev());
    let modules = programs.copied().chain((0..profile.modules.len()).map(ModuleId::at));
    let rank =
        |&id: &ModuleId| (!profile[id].instrumented, profile[id].instrumented && !used[id.index()]);
    modules.filter(|&id| allowed(id)).min_by_key(rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_of_one_name_get_numbered_files() {
        let paths = ["/libc.so", "/a/lib.so", "/program", "/b/lib.so", "/c/lib.so"];
        let module = |path: &str| Module {
            path: path.into(),
            instrumented: path != "/libc.so",
            ..Module::default()
        };
        let profile = Profile { modules: paths.map(module).into(), ..Profile::default() };
        for (numbering, second, third) in [
            (Numbering::InOrder, "g.lib.so.2", "g.lib.so.3"),
            (Numbering::ByModule, "g.lib.so.3", "g.lib.so.4"),
        ] {
            let files = file_names(
                &profile,
                Some(ModuleId(2)),
                "g".as_ref(),
                |module| module.name().into(),
                numbering,
            );
            let truth = [(2, "g"), (1, "g.lib.so"), (3, second), (4, third)];
            assert_eq!(files, truth.map(|(id, name)| (ModuleId(id), name.into())));
        }
    }
}
