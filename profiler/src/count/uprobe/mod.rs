//! The uprobe engine: an eBPF program counts at glibc's mcount, or at chosen functions.
//!
//! Every probe is scoped to the recorded processes, so that no other pays for it.

mod counts;
mod inherited;
mod launched;
mod probes;
mod roster;
mod sites;
mod watched;

use std::io;

use anyhow::{Context, Result, anyhow};
pub use launched::Uprobes;
pub use sites::Aim;
pub use watched::{Moment, Placement, Watcher};

/// Says what a failure to load the eBPF programs means.
fn explain<T>(loaded: Result<T>) -> Result<T> {
    let explain = |error: anyhow::Error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => anyhow!(
            "permission denied\n  uprobes need root, or CAP_BPF and CAP_PERFMON. Without them, use \
             --engine inline."
        ),
        _ => anyhow!("{error:#}\n  uprobes need Linux 5.15. Use --engine inline."),
    };
    loaded.map_err(explain).context("cannot count with uprobes")
}
