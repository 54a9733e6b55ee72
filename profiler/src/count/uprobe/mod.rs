//! The uprobe engine: an eBPF program counts at glibc's mcount, or at chosen functions.
//!
//! Every probe is scoped to the recorded processes, so that no other pays for it.
//!
//! A second probe, on the loader's `_dl_debug_state`, begins a new map version. Arcs are keyed by that.

mod attached;
mod changed;
mod copies;
mod inherited;
mod launched;
mod maps;
mod probes;
mod process_table;
mod shadow_stack;
pub mod timer_guard;
mod timers;

use anyhow::{Context, Result, anyhow};
pub use attached::{AttachedUprobes, Placement};
pub use launched::LaunchedUprobes;
pub use probes::Probes;
use rustix::thread::CapabilitySet;
pub use timers::UprobeTimers;

use crate::sys::bpf::Unprivileged;
use crate::sys::has_capability;

/// Says what a failure to load the eBPF programs means.
fn explain<T>(loaded: Result<T>, purpose: &str, remedy: &str) -> Result<T> {
    let explain = |error: anyhow::Error| {
        if error.is::<Unprivileged>()
            || !has_capability(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
        {
            return anyhow!(
                "permission denied\n  uprobes need root, or CAP_BPF and CAP_PERFMON. {remedy}"
            );
        }
        anyhow!(
            "{error:#}\n  uprobes need Linux 5.10, no container or security module that forbids eBPF, \
             and before Linux 5.11 the right to lock memory (ulimit -l). {remedy}"
        )
    };
    loaded.map_err(explain).with_context(|| format!("cannot {purpose} with uprobes"))
}

fn explain_counting<T>(loaded: Result<T>) -> Result<T> {
    explain(loaded, "count", "Without them, use --engine inline.")
}
