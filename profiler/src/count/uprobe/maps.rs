//! The eBPF maps: which processes are counted, and what the program has found in them.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::maps::{Array, HashMap, IterableMap, MapData, PerCpuHashMap, RingBuf};
use rustc_hash::FxHashMap;

use crate::count::{Fact, Finding, Layout, Log, RawArc};
use crate::profile::RuntimeAddr;
use crate::sys;
use crate::sys::bpf::abi::{self, ArcKey, Identity, Notice};
use crate::sys::bpf::{self, Programs};
use crate::target::process::Status;

pub const SIZES: [(&str, u32); 4] =
    [("PROCESSES", 1 << 16), ("ARCS", 1 << 20), ("SPILL", 1 << 20), ("NOTICES", 4 << 20)];
/// Reading the maps walks every bucket, so ended processes wait this long for each other.
const SWEEP_NS: u64 = 1_000_000_000;

pub struct Maps {
    processes: HashMap<MapData, u32, abi::Process>,
    arcs: PerCpuHashMap<MapData, ArcKey, u64>,
    spill: HashMap<MapData, ArcKey, u64>,
    losses: Array<MapData, u64>,
    notices: RingBuf<MapData>,
    /// By serial number.
    pids: Vec<u32>,
    ended: Vec<u32>,
    /// The calls of each arc that have been logged already.
    taken: FxHashMap<ArcKey, u64>,
    lost: u64,
    swept: u64,
}

impl Maps {
    pub fn take(programs: &mut Programs) -> Result<Maps> {
        Ok(Maps {
            processes: programs.take("PROCESSES")?,
            arcs: programs.take("ARCS")?,
            spill: programs.take("SPILL")?,
            losses: programs.take("LOSSES")?,
            notices: programs.take("NOTICES")?,
            pids: Vec::new(),
            ended: Vec::new(),
            taken: FxHashMap::default(),
            lost: 0,
            swept: sys::now(),
        })
    }

    /// Returns the process's serial number.
    pub fn admit(&mut self, pid: u32, epoch: u32, paused: bool) -> Result<u32> {
        let identity = Identity::of(pid, Status::of(pid)?.inner_tid())?;
        let serial = self.pids.len() as u32;
        let process =
            abi::Process { identity, global_pid: 0, epoch, paused: paused.into(), exiting: 0 };
        self.processes.insert(serial, process, 0)?;
        self.pids.push(pid);
        Ok(serial)
    }

    pub fn retire(&mut self, serial: u32) {
        let _ = self.processes.remove(&serial);
        self.ended.push(serial);
    }

    pub fn is_paused(&self, serial: u32) -> bool {
        self.processes.get(&serial, 0).is_ok_and(|process| process.paused != 0)
    }

    /// For a process that is stopped at its exec. Returns the epoch that has ended.
    pub fn end_epoch(&mut self, serial: u32) -> Result<u32> {
        let old = self.processes.get(&serial, 0)?;
        let new = abi::Process { epoch: old.epoch + 1, paused: 0, exiting: 0, ..old };
        self.processes.insert(serial, new, 0)?;
        Ok(old.epoch)
    }

    pub fn collect(&mut self, all: bool, log: &mut Log) -> Result<()> {
        while let Some(bytes) = self.notices.next() {
            let Notice { time, kind, process, value } = bytemuck::pod_read_unaligned(&bytes);
            let fact = match kind {
                abi::LOADER => Fact::EpochEnded { epoch: value, by_exec: false },
                _ => Fact::Switched { on: value != 0 },
            };
            log.findings.push(Finding { time, pid: self.pids[process as usize], fact });
        }
        let sweeps = !self.ended.is_empty() && sys::now() - self.swept > SWEEP_NS;
        if all || sweeps {
            self.harvest(log)?;
        }
        if sweeps && !all {
            self.ended.sort_unstable();
            for (key, _) in
                self.taken.extract_if(|key, _| self.ended.binary_search(&key.process).is_ok())
            {
                let _ = self.arcs.remove(&key).and(self.spill.remove(&key));
            }
            self.ended.clear();
            self.swept = sys::now();
        }
        Ok(())
    }

    fn harvest(&mut self, log: &mut Log) -> Result<()> {
        let mut totals = FxHashMap::<ArcKey, u64>::default();
        for map in [self.arcs.map(), self.spill.map()] {
            bpf::read_all(map, |key, calls| *totals.entry(key).or_default() += calls)?;
        }
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (key, total) in totals {
            if let calls @ 1.. = total.saturating_sub(self.taken.insert(key, total).unwrap_or(0)) {
                let (caller, callee) = (RuntimeAddr(key.caller), RuntimeAddr(key.callee));
                let arc = RawArc { tid: 0, caller, callee, calls };
                found.entry((key.process, key.epoch)).or_default().push(arc);
            }
        }
        for ((serial, epoch), arcs) in found {
            log.add(self.pids[serial as usize], Fact::Calls(Layout::Epoch(epoch), arcs));
        }

        let lost = self.losses.get(&abi::LOST_CALLS, 0)?;
        log.lost_calls += lost - std::mem::replace(&mut self.lost, lost);
        if self.losses.get(&abi::LOST_NOTICES, 0)? != 0 {
            log.notes.insert(
                "moncontrol or the loader acted too often to follow. Some time may be on the wrong \
                 side of a pause, and plugins that had one address in turn may be mixed up."
                    .into(),
            );
        }
        Ok(())
    }
}
