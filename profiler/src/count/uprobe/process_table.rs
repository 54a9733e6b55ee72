//! Which launched processes the eBPF program counts, and what it has found in them.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::maps::{HashMap, MapData};

use super::maps::{ArcMaps, SWEEP_NS};
use crate::count::{Log, Scan};
use crate::replay::{Counts, EngineEvent, Mappings, Note, WHOLE_RUN};
use crate::sys::bpf::Programs;
use crate::sys::bpf::abi::{self, Identity, Notice};
use crate::sys::{self, OrLog};
use crate::target::process::Status;

pub const SIZE: (&str, u32) = ("PROCESSES", 1 << 16);

pub struct ProcessTable {
    processes: HashMap<MapData, u32, abi::Process>,
    maps: ArcMaps,
    /// By serial number.
    pids: Vec<u32>,
    /// When each map version began, by serial number and version. Some may never have been reported.
    starts: BTreeMap<(u32, u32), u64>,
    ended: Vec<u32>,
    swept: u64,
}

impl ProcessTable {
    pub fn of(programs: &Programs) -> Result<ProcessTable> {
        let (processes, maps) = (programs.map("PROCESSES")?, ArcMaps::of(programs)?);
        let (pids, starts, ended) = Default::default();
        Ok(ProcessTable { processes, maps, pids, starts, ended, swept: sys::now() })
    }

    /// Returns the process's serial number.
    pub fn admit(&mut self, pid: u32, paused: bool) -> Result<u32> {
        let identity = Identity::of(pid, Status::of(pid)?.inner_tid())?;
        let (serial, paused) = (self.pids.len() as u32, paused.into());
        let process = abi::Process { identity, global_pid: 0, map_version: 0, paused, exiting: 0 };
        self.processes.insert(serial, process, 0)?;
        self.pids.push(pid);
        self.starts.insert((serial, 0), sys::now());
        Ok(serial)
    }

    pub fn retire(&mut self, serial: u32) {
        self.processes.remove(&serial).or_log("forget a process");
        self.ended.push(serial);
    }

    pub fn is_paused(&self, serial: u32) -> bool {
        self.processes.get(&serial, 0).is_ok_and(|process| process.paused != 0)
    }

    /// For a process that is stopped at its exec.
    pub fn begin_version(&mut self, serial: u32) -> Result<()> {
        let old = self.processes.get(&serial, 0)?;
        let new = abi::Process { map_version: old.map_version + 1, paused: 0, exiting: 0, ..old };
        self.starts.insert((serial, new.map_version), sys::now());
        Ok(self.processes.insert(serial, new, 0)?)
    }

    pub fn collect(&mut self, scan: Scan, log: &mut Log) -> Result<()> {
        let sweeps = !self.ended.is_empty() && sys::now() - self.swept > SWEEP_NS;
        let scan = if sweeps { Scan::All } else { scan };
        let found = if scan > Scan::Ended { self.maps.read(scan, log)? } else { BTreeMap::new() };
        // A version whose end is not among the notices has lasted until now.
        let now = sys::now();
        while let Some(Notice { time, kind, process, value }) = self.maps.next_notice() {
            match kind as u8 {
                abi::LOADER => _ = self.starts.insert((process, value.wrapping_add(1)), time),
                _ => log.add_at(
                    time,
                    self.pids[process as usize],
                    EngineEvent::Switched { on: value != 0 },
                ),
            }
        }
        for ((serial, version), arcs) in found {
            let since = self
                .starts
                .range((serial, 0)..=(serial, version))
                .next_back()
                .map_or(0, |(_, &start)| start);
            let mut later = self.starts.range((serial, version)..=(serial, u32::MAX));
            let until = later.find(|&(&(_, later), _)| later > version).map(|(_, &start)| start);
            let mappings = Mappings::Version { since, until, may_have_loaded: true };
            let counts = Counts { arcs, mappings, arena: None, is_pooled: false };
            log.add_at(now, self.pids[serial as usize], EngineEvent::Counted(counts));
        }
        if scan == Scan::All && self.maps.has_lost_notices()? {
            log.add(WHOLE_RUN, EngineEvent::Noted(Note::SwitchesDropped));
        }
        if sweeps {
            self.ended.sort_unstable();
            let has_ended = |serial: &u32| self.ended.binary_search(serial).is_ok();
            self.maps.forget(|key| has_ended(&key.process));
            self.starts.retain(|(serial, _), _| !has_ended(serial));
            self.ended.clear();
            self.swept = sys::now();
        }
        Ok(())
    }
}
