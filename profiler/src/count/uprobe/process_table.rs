//! Which launched processes the eBPF program counts, and what it has found in them.

use anyhow::Result;
use aya::maps::{HashMap, MapData};

use super::counts::{Counts, SWEEP_NS};
use crate::count::{EngineEvent, Finding, Layout, Log};
use crate::sys;
use crate::sys::bpf::Programs;
use crate::sys::bpf::abi::{self, Identity, Notice};
use crate::target::process::Status;

pub const SIZE: (&str, u32) = ("PROCESSES", 1 << 16);

pub struct ProcessTable {
    processes: HashMap<MapData, u32, abi::Process>,
    counts: Counts,
    /// By serial number.
    pids: Vec<u32>,
    ended: Vec<u32>,
    swept: u64,
}

impl ProcessTable {
    pub fn of(programs: &Programs) -> Result<ProcessTable> {
        Ok(ProcessTable {
            processes: programs.map("PROCESSES")?,
            counts: Counts::of(programs)?,
            pids: Vec::new(),
            ended: Vec::new(),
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
        while let Some(Notice { time, kind, process, value }) = self.counts.next_notice() {
            let fact = match kind as u8 {
                abi::LOADER => EngineEvent::EpochEnded { epoch: value, by_exec: false },
                _ => EngineEvent::Switched { on: value != 0 },
            };
            log.findings.push(Finding { time, pid: self.pids[process as usize], fact });
        }
        let sweeps = !self.ended.is_empty() && sys::now() - self.swept > SWEEP_NS;
        if all || sweeps {
            self.harvest(log)?;
        }
        if sweeps && !all {
            self.ended.sort_unstable();
            self.counts.forget(|key| self.ended.binary_search(&key.process).is_ok());
            self.ended.clear();
            self.swept = sys::now();
        }
        Ok(())
    }

    fn harvest(&mut self, log: &mut Log) -> Result<()> {
        for ((serial, epoch), arcs) in self.counts.harvest(log)? {
            log.add(self.pids[serial as usize], EngineEvent::Calls(Layout::Epoch(epoch), arcs));
        }
        if self.counts.has_lost_notices()? {
            log.notes.insert(
                "moncontrol or the loader acted too often to follow. Some time may be on the wrong \
                 side of a pause, and plugins that had one address in turn may be mixed up."
                    .into(),
            );
        }
        Ok(())
    }
}
