//! The memory in which one launched program and its forks count.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use nix::sys::resource::{Resource, getrlimit};

use super::abi::{self, FIRST_TABLE, Header};
use super::stubs::Dense;
use super::tables::Tables;
use crate::count::{EngineEvent, Finding, Layout, Log};
use crate::sys::memory::{Shared, SharedFile};
use crate::sys::{self, path_of};
use crate::target::space::Space;

pub struct Arena {
    tables: Tables<SharedFile>,
    /// A thread that has one of these has a hash table too.
    pub dense: Option<Dense>,
    /// The process that was greeted.
    first_pid: u32,
    generations: Vec<Arc<Space>>,
    /// Of the processes that have told us of a change since they got their tables.
    spaces: HashMap<u32, Arc<Space>>,
    lost: u64,
    switches_seen: u64,
    switches_taken: u64,
}

impl Arena {
    pub fn create(first_pid: u32, space: Arc<Space>) -> io::Result<Arena> {
        let capacity = super::CAPACITY.min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
        if capacity < 2 * FIRST_TABLE as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(Arena {
            tables: Tables::new(
                SharedFile::create("arcprof-counts", capacity as usize)?,
                FIRST_TABLE,
            ),
            dense: None,
            first_pid,
            generations: vec![space],
            spaces: HashMap::new(),
            lost: 0,
            switches_seen: 0,
            switches_taken: 0,
        })
    }

    pub fn capacity(&self) -> u64 {
        self.tables.memory.capacity() as u64
    }

    /// The file for the agent to map. Its lock lasts until the last such mapping is gone.
    pub fn lend(&self) -> io::Result<File> {
        let file =
            OpenOptions::new().read(true).write(true).open(path_of(self.tables.memory.file()))?;
        file.lock_shared()?;
        Ok(file)
    }

    /// Only once: a library may have forked before the agent could ask.
    pub fn may_have_stubs(&self, pid: u32) -> bool {
        pid == self.first_pid && self.dense.is_none()
    }

    pub fn space(&self, generation: u32) -> Arc<Space> {
        Arc::clone(self.generations.get(generation as usize).unwrap_or(&self.generations[0]))
    }

    /// Takes note of a process's new mappings, and returns their generation.
    pub fn remap(&mut self, label: u32, before: &Space, now: Arc<Space>, log: &mut Log) -> u32 {
        self.tables.find();
        if !before.mappings().all(|mapping| now.has(mapping)) {
            self.harvest(label, log);
        }
        let recent = self.generations.iter().enumerate().rev().take(64);
        let known = recent.into_iter().find(|(_, space)| **space == now).map(|(index, _)| index);
        let generation = known.unwrap_or_else(|| {
            self.generations.push(now);
            self.generations.len() - 1
        });
        self.spaces.insert(label, self.space(generation as u32));
        generation as u32
    }

    /// Logs the calls of ended processes, or of `all`. Returns false once nobody uses the arena.
    pub fn collect(&mut self, all: bool, log: &mut Log) -> bool {
        let in_use = self.tables.memory.file().try_lock().is_err();
        let ended = self.tables.ended();
        self.read_switches(log);
        for pid in ended {
            self.harvest(pid, log);
            self.tables.release(pid);
            self.dense.iter_mut().for_each(|dense| dense.release(pid));
            self.spaces.remove(&pid);
        }
        if all || !in_use {
            self.tables.labels().into_iter().for_each(|label| self.harvest(label, log));
            self.read_losses(log);
        }
        in_use
    }

    /// Logs the calls that a process has made since the last time.
    fn harvest(&mut self, label: u32, log: &mut Log) {
        let crops = self.tables.harvest(label);
        let Some(last) = crops.last() else { return };
        let space = self.spaces.get(&label).cloned().unwrap_or_else(|| self.space(last.generation));
        let by_stubs = self.dense.iter_mut().flat_map(|dense| dense.harvest(label));
        let arcs: Vec<_> = crops.into_iter().flat_map(|crop| crop.arcs).chain(by_stubs).collect();
        if !arcs.is_empty() {
            let pid = if label == 0 { self.first_pid } else { label };
            log.add(pid, EngineEvent::Calls(Layout::Known(space), arcs));
        }
    }

    fn read_switches(&mut self, log: &mut Log) {
        let dropped = self.tables.word(offset_of!(Header, switches_dropped));
        let made = self.tables.word(offset_of!(Header, switches_made));
        // A cell that was claimed but still empty the last time may be anywhere behind us.
        let is_level = self.switches_taken.saturating_add(dropped) >= self.switches_seen;
        let due = if is_level { made.saturating_sub(self.switches_seen) } else { u64::MAX };
        let due = due.min(abi::SWITCHES as u64);
        self.switches_seen = made;
        // Both are a second ahead, so that a switch which is made meanwhile has an age too.
        let [local, now] = [sys::local_now(), sys::now()].map(|ns| ns / 1000 + 1_000_000);
        let first_pid = self.first_pid;
        let Some(cells) = self.tables.memory.words(offset_of!(Header, switches), abi::SWITCHES)
        else {
            return;
        };
        for back in (1..=due).rev() {
            let entry = cells[made.wrapping_sub(back) as usize % abi::SWITCHES].swap(0, AcqRel);
            if entry != 0 {
                // The entry has only the low bits of its time.
                let shift = abi::SWITCH_TIME_SHIFT;
                let age = (local << shift).wrapping_sub(entry >> shift << shift) >> shift;
                let label = (entry >> 1 & abi::SWITCH_PID_MASK) as u32;
                let pid = if label == 0 { first_pid } else { label };
                let fact = EngineEvent::Switched { on: entry & 1 != 0 };
                log.findings.push(Finding { time: now.saturating_sub(age) * 1000, pid, fact });
                self.switches_taken += 1;
            }
        }
    }

    fn read_losses(&mut self, log: &mut Log) {
        let lost = self.tables.word(offset_of!(Header, lost)).saturating_sub(self.lost);
        self.lost += lost;
        log.lost_calls = log.lost_calls.saturating_add(lost);
        if self.tables.is_damaged {
            log.miss(super::tables::DAMAGED.into());
        }
        if self.tables.word(offset_of!(Header, switches_dropped)) != 0 {
            log.notes.insert(
                "moncontrol was called too often to follow, so some time is on the wrong side of a \
                 pause. Calls are not affected."
                    .into(),
            );
        }
        if self.tables.word(offset_of!(Header, missed_loads)) != 0 {
            log.notes.insert(
                "A process loaded or unloaded libraries inside a sandbox, where it could not tell \
                 arcprof. If two of them had one address in turn, their calls are mixed up."
                    .into(),
            );
        }
    }
}
