//! What the tests share.

use std::io::Write;
use std::time::{Duration, Instant};

pub use arcprof_testkit::{Folder, Puppet, Talk};

pub const ENGINES: [&str; 2] = ["inline", "uprobe"];
/// Runs the rest of a command line as a user with no privilege.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

pub fn folder() -> Folder {
    assert!(nix::unistd::geteuid().is_root(), "these tests need root: run `cargo xtask test`");
    Folder::new(env!("CARGO_BIN_EXE_arcprof"))
}

/// A folder whose arcprof any user can run, wherever the checkout is.
pub fn public_folder() -> Folder {
    let folder = folder();
    folder.run("cp bin/arcprof bin/copy && mv bin/copy bin/arcprof");
    folder
}

#[track_caller]
pub fn assert_near(found: f64, truth: f64, within: f64) {
    assert!((found - truth).abs() <= within, "{found} is not {truth} ± {within}");
}

/// Compares without regard to where lines were wrapped.
#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    let flowed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(flowed.contains(words), "no {words:?} in:\n{text}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A program from conda-forge. Without it a test says so and passes, except in CI.
pub fn conda_tool(name: &str) -> Option<String> {
    let path = arcprof_testkit::tool("conda/bin").join(name);
    let lack = format!("{name} is missing: install micromamba, and run `cargo xtask test`");
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{lack}");
        // Past the capture of a passing test's output.
        std::io::stderr().write_all(format!("NOT TESTED: {lack}\n").as_bytes()).unwrap();
    }
    path.exists().then(|| path.display().to_string())
}
