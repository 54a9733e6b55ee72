//! The memory in which one launched program and its forks count.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit};

use super::copied::RegionCounts;
use super::counters::Counters;
use super::tables::{NewCalls, Tables};
use crate::count::Log;
use crate::instrument::abi::{FIRST_TABLE, Header};
use crate::instrument::stubs::{Claimed, Plan};
use crate::instrument::thunks::{Blocks, Duties};
use crate::profile::RuntimeAddr;
use crate::replay::{Counts, EngineEvent, Gap, Mappings, Note, WHOLE_RUN};
use crate::sys;
use crate::sys::memory::{Shared, SharedFile};
use crate::target::space::{Mapping, Place, Space};

pub struct Arena {
    number: u32,
    /// `None` once it is confirmed. Where another file has an mcount, only a call shows that ours is used.
    needs_calls: Option<bool>,
    tables: Tables<SharedFile>,
    pub counters: Counters,
    pub thunks: Blocks,
    /// Some of its calls can be counted only by stubs.
    pub needs_stubs: bool,
    /// No call is to be counted in a way that `moncontrol` can't pause.
    pub may_pause: bool,
    pub duties: Duties,
    /// The process that was greeted.
    first_pid: u32,
    snapshots: Vec<Arc<Space>>,
    /// Of the processes that have told us of a change since they got their tables.
    spaces: HashMap<u32, Arc<Space>>,
    lost: u64,
    execs: u64,
}

impl Arena {
    pub fn create(first_pid: u32, number: u32, space: Arc<Space>) -> Result<Arena> {
        const LEAST: u64 = 1 << 20;
        let capacity = super::CAPACITY.min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
        ensure!(
            capacity >= LEAST,
            "the limit on file size (ulimit -f) is {capacity} bytes, and the memory for its counts needs {LEAST}"
        );
        let memory = SharedFile::create("arcprof-counts", capacity as usize);
        let is_contested = space.mappings().any(|mapping| Gap::caused_by(&mapping.code).is_some());
        Ok(Arena {
            number,
            needs_calls: Some(is_contested),
            tables: Tables::new(
                memory.context("cannot make the memory for its counts")?,
                FIRST_TABLE,
            ),
            counters: Counters::default(),
            thunks: Blocks::default(),
            needs_stubs: false,
            may_pause: false,
            duties: Duties::default(),
            first_pid,
            snapshots: vec![space],
            spaces: HashMap::new(),
            lost: 0,
            execs: 0,
        })
    }

    pub fn capacity(&self) -> u64 {
        self.tables.memory.capacity() as u64
    }

    /// The file for the agent to map.
    pub fn lend(&self) -> io::Result<File> {
        self.tables.memory.lend()
    }

    /// See [`Counters::claim`].
    pub fn claim_counters(&mut self, text: &Mapping, plan: &Arc<Plan>) -> Claimed {
        let offset = self.counters.claim(text, plan);
        self.tables.memory.set_word(offset_of!(Header, counters), self.counters.used() as u64);
        offset
    }

    fn find_tables(&mut self) {
        self.tables.of_stubs = (self.counters.layout, self.counters.used());
        self.tables.find();
    }

    pub fn snapshot(&self, number: u32) -> Arc<Space> {
        Arc::clone(self.snapshots.get(number as usize).unwrap_or(&self.snapshots[0]))
    }

    /// Takes note of a process's new mappings, and returns the number of their snapshot.
    pub fn remap(&mut self, label: u32, now: Arc<Space>, has_removed: bool, log: &mut Log) -> u32 {
        self.find_tables();
        if has_removed {
            self.read(label, log);
        }
        // A plugin that is loaded and unloaded again and again needs only two.
        let mut recent = self.snapshots.iter().enumerate().rev().take(64);
        let number = recent.find(|(_, space)| **space == now).map(|(index, _)| index);
        let number = number.unwrap_or_else(|| {
            self.snapshots.push(now);
            self.snapshots.len() - 1
        });
        self.spaces.insert(label, self.snapshot(number as u32));
        number as u32
    }

    /// Logs the calls of ended processes, or of `all`. Returns false once nobody uses the arena.
    pub fn collect(&mut self, all: bool, log: &mut Log) -> bool {
        let in_use = self.tables.memory.is_lent();
        self.tables.memory.set_word(offset_of!(Header, clock), sys::local_now() / 1000);
        self.find_tables();
        let ended = if in_use { self.tables.ended() } else { Vec::new() };
        let has_calls = !self.tables.labels().is_empty();
        if self.tables.memory.word(offset_of!(Header, is_mapped)) != 0
            && self.needs_calls.take_if(|needs| has_calls || !*needs).is_some()
        {
            log.add(WHOLE_RUN, EngineEvent::Confirmed(self.number));
        }
        for pid in ended {
            self.read(pid, log);
            self.tables.release(pid);
            self.spaces.remove(&pid);
        }
        if all || !in_use || self.tables.is_due() {
            self.tables.labels().into_iter().for_each(|label| self.read(label, log));
            self.read_losses(log);
        }
        for (microsecond, label, on) in std::mem::take(&mut self.tables.switches) {
            // A process in a time namespace of its own reads another clock.
            let time = microsecond.saturating_mul(1000).saturating_add_signed(-sys::clock_offset());
            let pid = if label == 0 { self.first_pid } else { label };
            log.add_at(time.min(sys::now()), pid, EngineEvent::Switched { on });
        }
        in_use
    }

    /// Logs the calls that a process has made since the last time.
    fn read(&mut self, label: u32, log: &mut Log) {
        let (time, tables) = self.tables.read(label);
        let Some(last) = tables.last() else { return };
        let space =
            self.spaces.get(&label).cloned().unwrap_or_else(|| self.snapshot(last.snapshot));
        let mut by_regions = BTreeMap::<Vec<Place>, Vec<NewCalls>>::new();
        for table in tables {
            let place = |&function: &RuntimeAddr| Some(space.at(function)?.place(function));
            by_regions
                .entry(table.regions.iter().filter_map(place).collect())
                .or_default()
                .push(table);
        }
        for (regions, tables) in by_regions {
            self.log_calls(label, time, &space, &regions, tables, log);
        }
    }

    /// For the tables of one region, or of none.
    fn log_calls(
        &self,
        label: u32,
        time: u64,
        space: &Arc<Space>,
        regions: &[Place],
        tables: Vec<NewCalls>,
        log: &mut Log,
    ) {
        let mut arcs = Vec::new();
        let mut direct = Vec::new();
        let mut copied = RegionCounts::new(space, regions);
        let (pid, arena) = (if label == 0 { self.first_pid } else { label }, Some(self.number));
        let mut add = |arcs: Vec<_>, mappings| {
            if !arcs.is_empty() {
                let counts = Counts { arcs, mappings, arena, is_pooled: label == 0 };
                let event = match regions {
                    [] => EngineEvent::Counted(counts),
                    _ => EngineEvent::CountedIn(regions.into(), counts),
                };
                log.add_at(time, pid, event);
            }
        };
        for mut table in tables {
            let version = table.version(sys::clock_offset(), true);
            copied.take_departures(&mut table.arcs);
            direct.extend(table.direct);
            match table.map_version {
                0 => arcs.extend(table.arcs),
                _ => add(table.arcs, version),
            }
        }
        copied.add(&self.counters, &direct, &mut arcs);
        add(arcs, Mappings::Snapshot(Arc::clone(space)));
        self.counters.arcs(&direct).for_each(|(arcs, mappings)| add(arcs, mappings));
        for returns in self.counters.returns(&direct) {
            log.add_at(time, pid, EngineEvent::Returned(returns));
        }
        for executions in copied.finish() {
            log.add_at(time, pid, EngineEvent::Executed(executions));
        }
    }

    fn read_losses(&mut self, log: &mut Log) {
        let lost = self.tables.memory.word(offset_of!(Header, lost)).saturating_sub(self.lost);
        self.lost += lost;
        if lost > 0 {
            log.add(WHOLE_RUN, EngineEvent::Overflowed(lost));
        }
        let execs = self.tables.memory.word(offset_of!(Header, execs));
        let change = execs.wrapping_sub(std::mem::replace(&mut self.execs, execs)).cast_signed();
        if change != 0 {
            log.add(WHOLE_RUN, EngineEvent::Execs(change));
        }
        let has_missed_load =
            self.needs_stubs.then_some((offset_of!(Header, unreported_loads), Gap::LoadedUnseen));
        let flags = [
            (offset_of!(Header, has_shared_table), Gap::SharedTable),
            (offset_of!(Header, has_undone), Gap::Undone),
            (offset_of!(Header, has_lost_region), Gap::LostRegion),
            (offset_of!(Header, has_been_diverted), Gap::Diverted),
        ];
        for (flag, gap) in flags.into_iter().chain(has_missed_load) {
            if self.tables.memory.word(flag) != 0 {
                log.miss(WHOLE_RUN, gap);
            }
        }
        if self.tables.memory.word(offset_of!(Header, has_placed_fault)) != 0 {
            log.add(WHOLE_RUN, EngineEvent::PlacedFault);
        }
        if self.tables.memory.word(offset_of!(Header, has_ignored_pause)) != 0 {
            log.add(WHOLE_RUN, EngineEvent::Noted(Note::IgnoredPause));
        }
        if self.tables.is_damaged {
            log.miss(WHOLE_RUN, Gap::Damaged);
        }
        if self.tables.memory.word(offset_of!(Header, switches_dropped)) != 0 {
            log.add(WHOLE_RUN, EngineEvent::Noted(Note::SwitchesDropped));
        }
    }
}
