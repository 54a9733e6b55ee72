//! Reading the memory in which one program and its forks count.
//!
//! The processes can write anything there, so nothing read from it is trusted.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use nix::sys::resource::{Resource, getrlimit};

use super::abi::{self, FIRST_TABLE, Header, PAGE, Slot};
use crate::count::{Fact, Finding, Layout, Log, RawArc};
use crate::profile::RuntimeAddr;
use crate::sys::memory::Shared;
use crate::sys::{self, path_of};
use crate::target::process;
use crate::target::space::Space;

/// Only the pages in use take memory.
const CAPACITY: u64 = 64 << 30;

struct Table {
    offset: usize,
    pages: usize,
    tid: u32,
    generation: u32,
    /// The calls of each slot that have been logged already.
    taken: Vec<u64>,
}

/// The tables that bear one pid. That is 0 for processes in another pid namespace.
#[derive(Default)]
struct Owner {
    tables: Vec<Table>,
    /// Where it has told us of a change since it got its tables.
    space: Option<Arc<Space>>,
}

pub struct Arena {
    memory: Shared,
    capacity: u64,
    /// The process that was greeted.
    first_pid: u32,
    generations: Vec<Arc<Space>>,
    owners: HashMap<u32, Owner>,
    /// Offsets and sizes of tables that had been claimed, but not filled in.
    unready: Vec<(usize, usize)>,
    next_table: usize,
    lost: u64,
    switches_seen: u64,
    switches_taken: u64,
}

impl Arena {
    pub fn create(first_pid: u32, space: Arc<Space>) -> io::Result<Arena> {
        let capacity = CAPACITY.min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
        if capacity < 2 * FIRST_TABLE as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(Arena {
            memory: Shared::create("arcprof-counts", capacity as usize)?,
            capacity,
            first_pid,
            generations: vec![space],
            owners: HashMap::new(),
            unready: Vec::new(),
            next_table: FIRST_TABLE,
            lost: 0,
            switches_seen: 0,
            switches_taken: 0,
        })
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The file for the agent to map. Its lock lasts until the last such mapping is gone.
    pub fn lend(&self) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).open(path_of(self.memory.file()))?;
        file.lock_shared()?;
        Ok(file)
    }

    pub fn space(&self, generation: u32) -> Arc<Space> {
        Arc::clone(self.generations.get(generation as usize).unwrap_or(&self.generations[0]))
    }

    /// Takes note of a process's new mappings, and returns their generation.
    pub fn remap(&mut self, label: u32, before: &Space, now: Arc<Space>, log: &mut Log) -> u32 {
        self.find_tables();
        if !before.mappings().all(|mapping| now.has(mapping)) {
            self.harvest(label, log);
        }
        let recent = self.generations.iter().enumerate().rev().take(64);
        let known = recent.into_iter().find(|(_, space)| **space == now).map(|(index, _)| index);
        let generation = known.unwrap_or_else(|| {
            self.generations.push(now);
            self.generations.len() - 1
        });
        self.owners.entry(label).or_default().space = Some(self.space(generation as u32));
        generation as u32
    }

    /// Logs the calls of ended processes, or of `all`. Returns false once nobody uses the arena.
    pub fn collect(&mut self, all: bool, log: &mut Log) -> bool {
        let in_use = self.memory.file().try_lock().is_err();
        self.find_tables();
        let ended: Vec<_> =
            self.owners.keys().copied().filter(|&pid| pid != 0 && !process::exists(pid)).collect();
        // A process may have made its last table just before it ended.
        self.find_tables();
        self.read_switches(log);
        let top = self.word(offset_of!(Header, top));
        for pid in ended {
            self.harvest(pid, log);
            for Table { offset, pages, .. } in self.owners.remove(&pid).unwrap_or_default().tables {
                // The agent still needs the size of a table that `top` has not passed.
                if (offset + pages * PAGE) as u64 <= top {
                    let _ = self.memory.discard(offset, pages * PAGE);
                }
            }
        }
        if all || !in_use {
            for label in Vec::from_iter(self.owners.keys().copied()) {
                self.harvest(label, log);
            }
            self.read_losses(log);
        }
        in_use
    }

    fn word(&mut self, offset: usize) -> u64 {
        self.memory.words(offset, 1).map_or(0, |words| words[0].load(Acquire))
    }

    fn half_word(&mut self, offset: usize) -> u32 {
        (self.word(offset & !7) >> (8 * (offset & 4))) as u32
    }

    fn pid(&self, label: u32) -> u32 {
        if label == 0 { self.first_pid } else { label }
    }

    fn find_tables(&mut self) {
        while let pages @ 1.. = self.half_word(self.next_table + offset_of!(abi::Table, pages)) {
            self.unready.push((self.next_table, pages as usize));
            self.next_table += pages as usize * PAGE;
        }
        for (offset, pages) in std::mem::take(&mut self.unready) {
            let mut field = |at| self.half_word(offset + at);
            if field(offset_of!(abi::Table, ready)) == 0 {
                self.unready.push((offset, pages));
                continue;
            }
            let (pid, tid) =
                (field(offset_of!(abi::Table, pid)), field(offset_of!(abi::Table, tid)));
            let generation = field(offset_of!(abi::Table, generation));
            let table = Table { offset, pages, tid, generation, taken: Vec::new() };
            self.owners.entry(pid).or_default().tables.push(table);
        }
    }

    /// Logs the calls that a process has made since the last time.
    fn harvest(&mut self, label: u32, log: &mut Log) {
        const WORDS: usize = size_of::<Slot>() / 8;
        let Some(mut owner) = self.owners.remove(&label) else { return };
        let mut arcs = Vec::new();
        for table in &mut owner.tables {
            let (start, count) =
                (table.offset + size_of::<abi::Table>(), abi::slots_in(table.pages));
            let Some(words) = self.memory.words(start, count * WORDS) else {
                log.miss(
                    "The program overwrote the memory in which its calls were counted.".into(),
                );
                continue;
            };
            table.taken.resize(count, 0);
            for (slot, taken) in words.chunks(WORDS).zip(&mut table.taken) {
                let field = |at: usize| slot[at / 8].load(Acquire);
                if let calls @ 1.. = field(offset_of!(Slot, calls)).saturating_sub(*taken) {
                    *taken += calls;
                    let caller = RuntimeAddr(field(offset_of!(Slot, caller)));
                    let callee = RuntimeAddr(field(offset_of!(Slot, callee)));
                    arcs.push(RawArc { tid: table.tid, caller, callee, calls });
                }
            }
        }
        if let Some(table) = owner.tables.last().filter(|_| !arcs.is_empty()) {
            let space = owner.space.clone().unwrap_or_else(|| self.space(table.generation));
            log.add(self.pid(label), Fact::Calls(Layout::Known(space), arcs));
        }
        self.owners.insert(label, owner);
    }

    fn read_switches(&mut self, log: &mut Log) {
        let dropped = self.word(offset_of!(Header, switches_dropped));
        let made = self.word(offset_of!(Header, switches_made));
        // A cell that was claimed but still empty the last time may be anywhere behind us.
        let is_level = self.switches_taken.saturating_add(dropped) >= self.switches_seen;
        let due = if is_level { made.saturating_sub(self.switches_seen) } else { u64::MAX };
        let due = due.min(abi::SWITCHES as u64);
        self.switches_seen = made;
        let (now, first_pid) = (sys::now() / 1000 + 1_000_000, self.first_pid);
        let Some(cells) = self.memory.words(offset_of!(Header, switches), abi::SWITCHES) else {
            return;
        };
        for back in (1..=due).rev() {
            let entry = cells[made.wrapping_sub(back) as usize % abi::SWITCHES].swap(0, AcqRel);
            if entry != 0 {
                // The entry has only the low bits of its time.
                let shift = abi::SWITCH_TIME_SHIFT;
                let age = (now << shift).wrapping_sub(entry >> shift << shift) >> shift;
                let label = (entry >> 1 & abi::SWITCH_PID_MASK) as u32;
                let pid = if label == 0 { first_pid } else { label };
                let fact = Fact::Switched { on: entry & 1 != 0 };
                log.findings.push(Finding { time: now.saturating_sub(age) * 1000, pid, fact });
                self.switches_taken += 1;
            }
        }
    }

    fn read_losses(&mut self, log: &mut Log) {
        let lost = self.word(offset_of!(Header, lost)).saturating_sub(self.lost);
        self.lost += lost;
        log.lost_calls = log.lost_calls.saturating_add(lost);
        if self.word(offset_of!(Header, switches_dropped)) != 0 {
            log.notes.insert(
                "moncontrol was called too often to follow, so some time is on the wrong side of a \
                 pause. Calls are not affected."
                    .into(),
            );
        }
        if self.word(offset_of!(Header, missed_loads)) != 0 {
            log.notes.insert(
                "A process loaded or unloaded libraries inside a sandbox, where it could not tell \
                 arcprof. If two of them had one address in turn, their calls are mixed up."
                    .into(),
            );
        }
    }
}
