//! Every function has its name and its callers, however the program was built and shipped.

mod callers;
mod debug_info;
mod debuginfod;
mod fileless;
mod folded;
mod go;
mod large_frames;
mod sectionless;
mod symbolize;

use crate::support::*;

/// Asserts that a profile of `inlined` has its calls, its inlined functions and no complaint.
#[track_caller]
fn expect_inlines(folder: &Folder, profile: &str) {
    let report = folder.report(&format!("--inlines {profile}"));
    report.expect_calls(&[("holder", 10)]).expect_seconds(&[("hot", 0.3), ("cool", 0.1)]);
    assert!(!report.notes().contains("are missing"), "{}", report.notes());
}

/// A folder with this Go program, built as `work`.
fn with_go(go: &str, source: &str, flags: &str) -> Folder {
    let (folder, cache) = (folder(), arcprof_testkit::tool("go-cache"));
    folder.write("work.go", source);
    let settings = format!("CGO_ENABLED=0 GOCACHE='{}' HOME=$PWD", cache.display());
    folder.run(&format!("{settings} {go} build {flags} -o work work.go"));
    folder
}

/// Moves the symbols and the debug information of `inlined` into a file.
fn strip_into(folder: &Folder, file: &str) {
    folder.run(&format!("mkdir -p $(dirname {file}) && objcopy --only-keep-debug inlined {file}"));
    folder.run("strip inlined");
}
