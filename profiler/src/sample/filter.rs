//! The eBPF programs that keep our processes' samples, out of those of whole CPUs.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::Result;
use aya::maps::{HashMap, MapData};

use super::Subject;
use crate::sys::bpf::{Kind, Programs};

pub struct Filter {
    roots: HashMap<MapData, u32, u8>,
    is_unused: bool,
    program: OwnedFd,
    _tracepoints: Vec<OwnedFd>,
}

impl Filter {
    pub fn load(subject: Subject) -> Result<Filter> {
        let roots = if subject == Subject::Child { 1 } else { 1 << 16 };
        let programs = Programs::new(&[("TASKS", 1 << 17), ("ROOTS", roots)])?;
        let program = programs.load("keep_sample", Kind::PerfEvent)?;
        let _tracepoints = programs.trace(&[c"sched_process_free", c"sched_process_fork"])?;
        Ok(Filter { roots: programs.map("ROOTS")?, is_unused: true, program, _tracepoints })
    }

    pub fn program(&self) -> RawFd {
        self.program.as_raw_fd()
    }

    /// Keeps the samples of a process, and of all that it goes on to start. Returns true the first time.
    pub fn add(&mut self, pid: u32) -> Result<bool> {
        self.roots.insert(pid, 1, 0)?;
        Ok(std::mem::take(&mut self.is_unused))
    }

    pub fn remove(&mut self, pid: u32) {
        // A process that was only ever a descendant has no entry.
        let _ = self.roots.remove(&pid);
    }
}
