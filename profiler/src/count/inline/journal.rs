//! Emptying an arena's journal.
//!
//! A thread that finds an ended thread's table under its control block writes a *mark* there for each slot,
//! which says how many calls were the old thread's, and then counts on. Calls of `moncontrol` are noted there
//! too.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::instrument::abi::{CELLS, Cell, Header, JournalEntry};
use crate::sys::memory::Shared;

pub struct Journal {
    /// How many cells had been tried when we last looked.
    seen: u64,
    /// The cells that had yet to be written.
    late: BTreeSet<usize>,
}

impl Journal {
    pub fn new(memory: &mut impl Shared) -> Journal {
        Journal { seen: memory.word(offset_of!(Header, cells_tried)), late: BTreeSet::new() }
    }

    /// The new entries with their values, oldest first.
    pub fn take(&mut self, memory: &mut impl Shared) -> Vec<(JournalEntry, u64)> {
        let tried = memory.word(offset_of!(Header, cells_tried));
        let first = std::mem::replace(&mut self.seen, tried);
        let new = (0..tried.saturating_sub(first).min(CELLS as u64))
            .map(|at| (first + at) as usize % CELLS);
        let mut entries = Vec::new();
        for index in std::mem::take(&mut self.late).into_iter().chain(new) {
            let offset = offset_of!(Header, journal) + index * size_of::<Cell>();
            let Some([entry, value]) = memory.words(offset, 2) else { continue };
            match entry.load(Acquire) {
                Cell::FREE | Cell::BEING_WRITTEN => _ = self.late.insert(index),
                word => {
                    entries.push((JournalEntry::of(word), value.load(Acquire)));
                    entry.store(Cell::FREE, Release);
                }
            }
        }
        entries
    }
}
