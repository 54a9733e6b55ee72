//! Builds and runs the programs that arcprof's tests, demo and benchmark profile.

mod callgrind;
mod cgroup;
mod folder;
mod generated;
mod gprof;
mod lua;
mod report;
mod talk;

use std::path::{Path, PathBuf};

pub use callgrind::Agreement;
pub use cgroup::Cgroup;
pub use folder::{Folder, Ran};
pub use gprof::GprofRow;
pub use lua::sources as lua_sources;
pub use nix::sys::signal::Signal;
pub use report::{Report, undisturbed};
pub use talk::{Puppet, Talk, kilobytes};

/// Runs the rest of a command line as another user, who has no privilege. That needs root.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// The top folder of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in tests/kit")
}

/// A tool that `cargo xtask test` has fetched into the checkout.
pub fn tool(name: &str) -> PathBuf {
    root().join("target/tools").join(name)
}

/// The folder of the programs whose true profile is known.
pub fn programs() -> PathBuf {
    root().join("tests/programs")
}

/// Whether the tests run on an emulated processor, which is many times slower.
pub fn is_emulated() -> bool {
    std::env::var_os("ARCPROF_EMULATED").is_some()
}
