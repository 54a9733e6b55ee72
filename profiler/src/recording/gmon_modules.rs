//! Which of a recording's counted files get a gmon file when the user has not asked for one.

use std::collections::HashSet;

use super::Options;
use crate::profile::{Choice, ModuleId, Profile};
use crate::target::files::Files;

/// The modules that were built with `-pg`, as with glibc, and those that `--count-in` names. A profile does
/// not tell these from the files that `--count-all`, `--count` or `--latency` has counted in.
pub struct GmonModules {
    files: Files,
    named: Choice,
}

impl GmonModules {
    pub(super) fn new(options: &Options, files: &Files) -> GmonModules {
        let mut patterns = options.modules.clone();
        // `*` is another way to write --count-all, and names no file.
        patterns.retain(|pattern| pattern.contains(|letter| !"*?/".contains(letter)));
        GmonModules { files: files.clone(), named: Choice::new(&patterns) }
    }

    pub fn in_profile(&self, profile: &Profile) -> HashSet<ModuleId> {
        let with_pg = self.files.built_with_pg();
        let mut wanted = HashSet::new();
        for (index, module) in profile.modules.iter().enumerate() {
            let has_pg = with_pg
                .iter()
                .any(|code| code.path == module.path && code.build_id == module.build_id);
            if module.instrumented && (has_pg || self.named.has_module(&module.path)) {
                wanted.insert(ModuleId::at(index));
            }
        }
        wanted
    }
}
