//! The eBPF programs that keep our processes' samples, out of those of whole CPUs.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::Result;
use aya::maps::{HashMap, MapData};

use super::Subject;
use super::plan::Plan;
use super::waits::{self, Waits};
use crate::sys::bpf::{Kind, Programs};

pub struct Filter {
    roots: HashMap<MapData, u32, u8>,
    is_unused: bool,
    program: OwnedFd,
    _tracepoints: Vec<OwnedFd>,
    pub waits: Option<Waits>,
}

impl Filter {
    pub fn load(plan: &Plan) -> Result<Filter> {
        let roots = if plan.subject == Subject::Child { 1 } else { 1 << 16 };
        let mut sizes = vec![("TASKS", 1 << 17), ("ROOTS", roots)];
        sizes.extend(waits::map_sizes().into_iter().filter(|_| plan.extras.waits));
        let programs = Programs::new(&sizes)?;
        Ok(Filter {
            program: programs.load("keep_sample", Kind::PerfEvent)?,
            _tracepoints: programs.trace("", &[c"sched_process_free", c"sched_process_fork"])?,
            roots: programs.map("ROOTS")?,
            is_unused: true,
            waits: plan.extras.waits.then(|| Waits::load(&programs, plan.period_ns)).transpose()?,
        })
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
