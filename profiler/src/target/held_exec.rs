//! An exec that the kernel holds until the daemon lets it go.

use std::sync::Arc;

use super::command_line::{self, Words};
use super::process::{self, Status};
use crate::elf::Stamp;
use crate::sys;

/// What must be read while it is held, since a short program is over before `/proc` can be asked again.
pub struct HeldExec {
    pub pid: u32,
    pub tid: u32,
    pub parent_pid: u32,
    /// When it was held.
    pub time: u64,
    pub path: String,
    pub stamp: Stamp,
    /// Empty if the arguments could not be read.
    pub command: Words,
    pub cgroup: Arc<str>,
}

impl HeldExec {
    pub fn read(tid: u32, status: &Status, path: String, stamp: Stamp) -> HeldExec {
        HeldExec {
            pid: status.pid(),
            tid,
            parent_pid: status.parent(),
            time: sys::now(),
            path,
            stamp,
            cgroup: process::cgroup(tid).unwrap_or_default(),
            command: command_line::of_held_exec(tid).unwrap_or_default(),
        }
    }
}
