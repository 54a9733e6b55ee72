//! Reading the dense tables, in which a program's stubs count.
//!
//! They have a small file of their own, which the agent maps whole at the start. So a thread or a
//! child that takes one makes no system call, and leaves the hash tables all their room.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::instrument::abi::DenseLayout;
use crate::instrument::stubs::Stubs;
use crate::replay::RawArc;
use crate::sys::memory::{Shared, SharedFile};

pub struct Dense {
    stubs: Stubs,
    layout: DenseLayout,
    memory: SharedFile,
    /// By table, the calls of each stub that have been read already.
    taken: HashMap<usize, Vec<u64>>,
}

impl Dense {
    pub fn create(stubs: Stubs) -> io::Result<Dense> {
        let layout = DenseLayout::of(stubs.count());
        let memory = SharedFile::create("arcprof-counts", layout.file_bytes())?;
        Ok(Dense { stubs, layout, memory, taken: HashMap::new() })
    }

    pub fn file(&self) -> &File {
        self.memory.file()
    }

    /// A process's tables, each with its thread.
    fn tables_of(&mut self, label: u32) -> Vec<(usize, u32)> {
        let claims = self.memory.words(0, self.layout.tables).unwrap_or_default();
        let owners = claims.iter().map(|claim| DenseLayout::owner(claim.load(Acquire)));
        let own = |(table, owner): (usize, Option<(u32, u32)>)| {
            owner.filter(|&(pid, _)| pid == label).map(|(_, tid)| (table, tid))
        };
        owners.enumerate().filter_map(own).collect()
    }

    /// The calls that a process has made since the last time.
    pub fn read(&mut self, label: u32) -> Vec<RawArc> {
        let (count, mut arcs) = (self.stubs.count(), Vec::new());
        for (table, tid) in self.tables_of(label) {
            let counters = self.memory.words(self.layout.offset(table), count).unwrap_or_default();
            let taken = self.taken.entry(table).or_insert_with(|| vec![0; count]);
            for (stub, (counter, taken)) in counters.iter().zip(taken).enumerate() {
                if let calls @ 1.. = counter.load(Acquire).saturating_sub(*taken) {
                    *taken += calls;
                    let (caller, callee) = self.stubs.arc(stub);
                    arcs.push(RawArc { tid, caller, callee, calls });
                }
            }
        }
        arcs
    }

    /// Lets others have the tables of an ended process.
    pub fn release(&mut self, pid: u32) {
        for (table, _) in self.tables_of(pid) {
            if self.memory.discard(self.layout.offset(table), self.layout.table_bytes).is_ok()
                && let Some([claim]) = self.memory.words(8 * table, 1)
            {
                self.taken.remove(&table);
                claim.store(0, Release);
            }
        }
    }
}
