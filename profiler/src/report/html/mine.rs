//! Which functions the reader is likely to have written, for "Only my code".

use rustc_hash::FxHashSet;

use crate::analysis::matching;
use crate::profile::{Choice, Module, Profile};

/// The names of standard libraries, and of the code that a toolchain adds to every program.
const STANDARD_NAMES: [&str; 14] = [
    "std::*",
    "__gnu_cxx::*",
    "__cxxabiv1::*",
    "core::*",
    "alloc::*",
    "operator new*",
    "operator delete*",
    "__libc_*",
    "__do_global_*",
    "*register_tm_clones",
    "_start",
    "_init",
    "_fini",
    "*@plt",
];
/// These are nobody's own, even when their calls were counted.
const RUNTIMES: [&str; 10] = [
    "libc",
    "libm",
    "libpthread",
    "ld-*",
    "libstdc++",
    "libc++*",
    "libgcc_s",
    "libgomp",
    "libgfortran",
    "[[]*",
];
const SYSTEM_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/include/"];

fn is_of_the_system(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The indices of the modules that a process has executed.
pub fn programs(profile: &Profile) -> FxHashSet<usize> {
    let programs = profile.processes.iter().flat_map(|process| &process.executables);
    programs.map(|id| id.index()).collect()
}

/// By function.
pub fn of(profile: &Profile) -> Vec<bool> {
    let programs = programs(profile);
    let runtimes = Choice::new(&RUNTIMES.map(String::from));
    let is_foreign = |(index, module): (usize, &Module)| {
        let is_installed = is_of_the_system(&module.path) && !module.instrumented;
        !programs.contains(&index) && (is_installed || runtimes.has_module(&module.path))
    };
    let foreign = Vec::from_iter(profile.modules.iter().enumerate().map(is_foreign));
    let standard = matching(profile, &STANDARD_NAMES.map(String::from));
    let functions = profile.functions.iter().zip(standard);
    let mut mine = Vec::from_iter(
        functions.map(|(function, is_standard)| !is_standard && !foreign[function.module.index()]),
    );
    // Debug information may give a few lines of the reader's own function to a system header.
    let mut has_own_lines = vec![None; mine.len()];
    for line in profile.locations.iter().flat_map(|location| &location.lines) {
        *has_own_lines[line.function.index()].get_or_insert(false) |=
            !is_of_the_system(&profile[line.source]);
    }
    for (is_mine, has_own_lines) in mine.iter_mut().zip(has_own_lines) {
        *is_mine &= has_own_lines.unwrap_or(true);
    }
    mine
}
