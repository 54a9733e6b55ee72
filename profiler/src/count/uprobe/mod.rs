//! The uprobe engine: an eBPF program counts at glibc's mcount, or at chosen functions.
//!
//! Every probe is scoped to the recorded processes, so that no other pays for it.

mod counts;
mod inherited;
mod launched;
mod probes;
mod roster;
mod shadow_stack;
mod sites;
mod watched;

use std::io;

use anyhow::{Context, Result, anyhow};
pub use launched::Uprobes;
pub use sites::Aim;
pub use watched::{Moment, Placement, Watcher};

/// Says what a failure to load the eBPF programs means.
fn explain<T>(loaded: Result<T>) -> Result<T> {
    let explain = |error: anyhow::Error| match error
        .downcast_ref()
        .and_then(io::Error::raw_os_error)
    {
        // EACCES would be the verdict of the verifier or of a security module.
        Some(libc::EPERM) => anyhow!(
            "permission denied\n  uprobes need root, or CAP_BPF and CAP_PERFMON. Without them, use \
             --engine inline."
        ),
        _ => anyhow!(
            "{error:#}\n  uprobes need Linux 5.10, and no security module that forbids eBPF. Use --engine inline."
        ),
    };
    loaded.map_err(explain).context("cannot count with uprobes")
}
