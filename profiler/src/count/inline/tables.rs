//! Reading the tables of an arena.
//!
//! The processes can write anything there, so nothing read from it is trusted.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::instrument::abi::{self, Header, PAGE, Slot};
use crate::profile::RuntimeAddr;
use crate::replay::{Mappings, RawArc};
use crate::sys::memory::Shared;
use crate::sys::{self, OrLog};
use crate::target::process;

/// Tables of this many bytes are believed, even if all their pages are untouched.
const UNQUESTIONED: usize = 256 << 20;

struct Table {
    offset: usize,
    pages: usize,
    tid: u32,
    /// The calls of each slot that have been read already.
    taken: Vec<u64>,
}

/// One table's new calls.
pub struct NewCalls {
    pub arcs: Vec<RawArc>,
    pub snapshot: u32,
    pub map_version: u32,
    since: u64,
    until: u64,
}

impl NewCalls {
    /// `offset` is how far the process's clock is ahead of ours.
    pub fn version(&self, offset: i64, may_have_loaded: bool) -> Mappings {
        let ours =
            |microsecond: u64| microsecond.saturating_mul(1000).saturating_add_signed(-offset);
        let (since, until) = (ours(self.since), ours(self.until));
        // A process in a time namespace of its own reads another clock.
        let (since, until) = if since > sys::now() { (0, 0) } else { (since, until) };
        Mappings::Version {
            since,
            until: (self.until != 0 && until >= since.max(1)).then_some(until),
            may_have_loaded,
        }
    }
}

pub struct Tables<M> {
    pub memory: M,
    pub is_damaged: bool,
    /// By the pid that they bear. That is 0 for processes in another pid namespace.
    owners: HashMap<u32, Vec<Table>>,
    /// Offsets and sizes of tables that had been claimed, but not filled in.
    unready: Vec<(usize, usize)>,
    next: usize,
    /// No table may end beyond this.
    limit: usize,
    /// The size of those that have not been released.
    bytes: usize,
}

impl<M: Shared> Tables<M> {
    pub fn new(memory: M, first: usize) -> Self {
        let (limit, (owners, unready)) = (memory.capacity(), Default::default());
        Tables { memory, is_damaged: false, owners, unready, next: first, limit, bytes: 0 }
    }

    pub fn word(&mut self, offset: usize) -> u64 {
        self.memory.words(offset, 1).map_or(0, |words| words[0].load(Acquire))
    }

    pub fn set_word(&mut self, offset: usize, value: u64) {
        if let Some([word]) = self.memory.words(offset, 1) {
            word.store(value, Release);
        }
    }

    fn half_word(&mut self, offset: usize) -> u32 {
        (self.word(offset & !7) >> (8 * (offset & 4))) as u32
    }

    /// Lets the agents claim `ahead` bytes more than they have, or as much again, up to `most` in all.
    pub fn grant(&mut self, ahead: usize, most: usize) {
        let credit = (ahead + self.bytes).min(most.saturating_sub(self.bytes));
        let limit = self.next + credit;
        // What was granted before may be claimed at any moment.
        self.limit =
            if self.limit == self.memory.capacity() { limit } else { self.limit.max(limit) };
        self.set_word(offset_of!(Header, limit), limit as u64);
    }

    /// A table is claimed only when a smaller one is full. Reading one that was not would make its pages real.
    fn is_credible(&self, bytes: usize) -> bool {
        bytes <= UNQUESTIONED || bytes - UNQUESTIONED <= self.memory.resident().saturating_mul(8)
    }

    pub fn find(&mut self) {
        while let pages @ 1.. = self.half_word(self.next + offset_of!(abi::Table, pages)) as usize {
            if self.next + pages * PAGE > self.limit || !self.is_credible(self.bytes + pages * PAGE)
            {
                self.is_damaged = true;
                break;
            }
            self.unready.push((self.next, pages));
            self.next += pages * PAGE;
            self.bytes += pages * PAGE;
        }
        for (offset, pages) in std::mem::take(&mut self.unready) {
            let mut field = |at| self.half_word(offset + at);
            if field(offset_of!(abi::Table, ready)) == 0 {
                self.unready.push((offset, pages));
                continue;
            }
            let (pid, tid) =
                (field(offset_of!(abi::Table, pid)), field(offset_of!(abi::Table, tid)));
            self.owners.entry(pid).or_default().push(Table {
                offset,
                pages,
                tid,
                taken: Vec::new(),
            });
        }
    }

    pub fn labels(&self) -> Vec<u32> {
        self.owners.keys().copied().collect()
    }

    /// The processes that have ended, all of whose tables have then been found.
    pub fn ended(&mut self) -> Vec<u32> {
        self.find();
        let mut ended = self.labels();
        ended.retain(|&pid| pid != 0 && (pid > i32::MAX as u32 || !process::exists(pid)));
        // A process may have made its last table just before it ended.
        self.find();
        ended
    }

    /// Gives back the memory of an ended process.
    pub fn release(&mut self, pid: u32) {
        let top = self.word(offset_of!(Header, top));
        for Table { offset, pages, .. } in self.owners.remove(&pid).unwrap_or_default() {
            self.bytes -= pages * PAGE;
            // The agent still needs the size of a table that `top` has not passed.
            if (offset + pages * PAGE) as u64 <= top {
                self.memory.discard(offset, pages * PAGE).or_log("free a table");
            }
        }
    }

    /// The calls that a process has made since the last time, from its oldest table to its newest,
    /// and a time by which it had made them all.
    pub fn read(&mut self, label: u32) -> (u64, Vec<NewCalls>) {
        let Some(mut tables) = self.owners.remove(&label) else { return Default::default() };
        let mut all: Vec<_> = tables.iter_mut().map(|table| self.read_table(table)).collect();
        // The agent stamps only each thread's latest table with the end of its version. That is
        // read after the clock, so that a version with no end is known to have lasted until then.
        let (time, mut ends) = (sys::now(), HashMap::new());
        let key = |it: &NewCalls| (it.map_version, if label == 0 { it.since } else { 0 });
        for (table, calls) in tables.iter().zip(&all) {
            let end = ends.entry(key(calls)).or_insert(0);
            *end = self.word(table.offset + offset_of!(abi::Table, until)).max(*end);
        }
        all.iter_mut().for_each(|calls| calls.until = ends[&key(calls)]);
        self.owners.insert(label, tables);
        (time, all)
    }

    fn read_table(&mut self, table: &mut Table) -> NewCalls {
        const WORDS: usize = size_of::<Slot>() / 8;
        let snapshot = self.half_word(table.offset + offset_of!(abi::Table, snapshot));
        let map_version = self.half_word(table.offset + offset_of!(abi::Table, map_version));
        let since = self.word(table.offset + offset_of!(abi::Table, since));
        let (start, count) = (table.offset + size_of::<abi::Table>(), abi::slots_in(table.pages));
        let words = self.memory.words(start, count * WORDS);
        self.is_damaged |= words.is_none();
        table.taken.resize(count, 0);
        let mut arcs = Vec::new();
        for (slot, taken) in words.unwrap_or_default().chunks(WORDS).zip(&mut table.taken) {
            let field = |at: usize| slot[at / 8].load(Acquire);
            if let calls @ 1.. = field(offset_of!(Slot, calls)).saturating_sub(*taken) {
                *taken += calls;
                let caller = RuntimeAddr(field(offset_of!(Slot, caller)));
                let callee = RuntimeAddr(field(offset_of!(Slot, callee)));
                arcs.push(RawArc { tid: table.tid, caller, callee, calls });
            }
        }
        NewCalls { arcs, snapshot, map_version, since, until: 0 }
    }
}
