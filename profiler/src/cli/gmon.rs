//! What `--gmon` means.

use std::path::{Path, PathBuf};

use crate::format::gmon::{Numbering, file_names, first_instrumented_program};
use crate::profile::{ModuleId, Profile};

/// The first `-pg` program gets `path`. With `always`, the command's own does if there is none.
pub fn files(profile: &Profile, path: &Path, always: bool) -> Vec<(ModuleId, PathBuf)> {
    let main = first_instrumented_program(profile).or(profile.program().filter(|_| always));
    file_names(profile, main, path, |module| module.name().into(), Numbering::InOrder)
}
