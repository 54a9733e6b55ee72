//! The eBPF programs that keep our processes' samples, out of those of whole CPUs.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::Result;
use aya::maps::{HashMap, IterableMap, Map, MapData};

use super::Subject;
use super::plan::Plan;
use super::waits::{self, Waits};
use crate::sys::bpf::{Kind, Programs};

/// Names the list of the processes that are sampled, for a thread that does not share our descriptors.
#[derive(Clone, Copy)]
pub struct RootsId(u32);

/// That list. Whoever adds a process must also have the sampler follow it, or it would never be taken off.
pub struct Roots(HashMap<MapData, u32, u8>);

impl Roots {
    pub fn open(RootsId(id): RootsId) -> Result<Roots> {
        Ok(Roots(Map::from_map_data(MapData::from_id(id)?)?.try_into()?))
    }

    pub fn add(&mut self, pid: u32) -> Result<()> {
        Ok(self.0.insert(pid, 1, 0)?)
    }
}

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

    pub fn roots_id(&self) -> Result<RootsId> {
        Ok(RootsId(self.roots.map().info()?.id()))
    }

    pub fn remove(&mut self, pid: u32) {
        // A process that was only ever a descendant has no entry.
        let _ = self.roots.remove(&pid);
    }
}
