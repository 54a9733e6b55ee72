//! Keeping probes off the `call` instructions of a process that has a shadow stack.
//!
//! The kernel carries out a probed call itself. Before Linux 7.2 it leaves the return address off the
//! shadow stack, so the process is killed when the callee returns.

use anyhow::{Result, ensure};

use crate::instrument::sites::Site;
use crate::sys;
use crate::target::process;

/// Refuses probes that would kill the thread's process.
pub fn check(sites: &[Site], tid: u32) -> Result<()> {
    if sites.iter().any(|site| site.is_call) && !sys::is_linux_from(7, 2) {
        ensure!(
            !process::may_have_shadow_stack(tid),
            "it has a shadow stack, and before Linux 7.2 a uprobe on a call would crash it"
        );
    }
    Ok(())
}
