//! Changing the operand of a call that a thread may be running.
//!
//! That thread can fetch an instruction of which `/proc/PID/mem` has written only some bytes. But while the
//! first byte is a uprobe's breakpoint, the kernel runs the instruction from a copy of its own.
//!
//! The hand-over from uprobes to the agent works in this way. The kernel goes on making the old call while
//! the operand is written, and writing the first byte back switches over. So each call meets exactly one of
//! the two counters.

use anyhow::Result;

use crate::count::uprobe::{AttachedUprobes, Probes};
use crate::profile::ElfAddr;
use crate::target::files::Code;
use crate::target::running::Running;

#[derive(Clone, Copy)]
pub enum Shield<'a> {
    Uprobes(&'a AttachedUprobes),
    /// The user has ruled uprobes out, and so takes the risk.
    Waived,
    Missing,
}

#[derive(Debug)]
pub struct Unshielded;

impl std::fmt::Display for Unshielded {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(
            "it is a static program, whose unwinder only root can patch safely while it runs. --engine inline \
             patches it anyway, which could crash a thread that is throwing an exception at that instant",
        )
    }
}

impl std::error::Error for Unshielded {}

impl Shield<'_> {
    /// The calls may be changed until the result is dropped.
    pub fn put_on(
        self,
        process: &Running,
        code: &Code,
        calls: &[ElfAddr],
    ) -> Result<Option<Probes>> {
        match self {
            _ if calls.is_empty() => Ok(None),
            Shield::Uprobes(uprobes) => uprobes.shield(process, code, calls).map(Some),
            Shield::Waived => Ok(None),
            Shield::Missing => Err(Unshielded.into()),
        }
    }
}
