//! Reading the tables of an arena.
//!
//! The processes can write anything there, so nothing read from it is trusted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Acquire;

use rustc_hash::FxHashMap;

use super::counters::DirectCalls;
use super::journal::Journal;
use super::spares::Spares;
use crate::instrument::abi::{self, Header, JournalEntry, PAGE, Slot, StubLayout};
use crate::profile::RuntimeAddr;
use crate::replay::{Mappings, RawArc};
use crate::sys::memory::Shared;
use crate::sys::{self, OrLog};
use crate::target::process;

/// Tables of this many bytes are believed, even if all their pages are untouched.
const UNQUESTIONED: usize = 256 << 20;

/// A table of no more pages is read whole, which is quicker than asking which of them were used.
const FEW_PAGES: usize = 4;

/// With more marks than this, it is time to read the tables.
const MOST_MARKS: usize = 1 << 18;

/// All the calls of a counter so far, of which the latest are this thread's.
struct Mark {
    /// From the start of its table.
    offset: usize,
    calls: u64,
    tid: u32,
}

struct Table {
    offset: usize,
    pages: usize,
    taken: Taken,
}

/// The calls that have been read already, of each counter of a table. They are kept in groups, so that few need
/// looking up.
#[derive(Default)]
struct Taken(FxHashMap<usize, [u64; Taken::GROUP]>);

impl Taken {
    const GROUP: usize = 8;

    /// Those of the group that begins at this offset in the table.
    fn group(&self, offset: usize) -> &[u64; Taken::GROUP] {
        self.0.get(&(offset / 8 / Taken::GROUP)).unwrap_or(&[0; Taken::GROUP])
    }

    fn at(&mut self, offset: usize) -> &mut u64 {
        &mut self.0.entry(offset / 8 / Taken::GROUP).or_default()[offset / 8 % Taken::GROUP]
    }
}

/// One table's new calls.
pub struct NewCalls {
    pub arcs: Vec<RawArc>,
    pub direct: Vec<DirectCalls>,
    /// The functions of the regions that they were made in, from the outermost in.
    pub regions: Vec<RuntimeAddr>,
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

/// Where the slot begins whose calls are at this offset in a table, if there is one.
fn slot_of(offset: usize, hash_pages: usize) -> Option<usize> {
    let within = offset.checked_sub(size_of::<abi::Table>() + offset_of!(Slot, calls))?;
    let is_slot =
        within % size_of::<Slot>() == 0 && within / size_of::<Slot>() < abi::slots_in(hash_pages);
    is_slot.then_some(offset - offset_of!(Slot, calls))
}

pub struct Tables<M> {
    pub memory: M,
    pub is_damaged: bool,
    /// The layout of the tables for the stubs, and how many of their counters are in use.
    pub of_stubs: (StubLayout, usize),
    /// By the pid that they bear. That is 0 for processes in another pid namespace.
    owners: HashMap<u32, Vec<Table>>,
    /// By the offset of each of those, the marks that have yet to be used.
    marks: BTreeMap<usize, Vec<Mark>>,
    journal: Journal,
    /// The calls of `moncontrol` that it has told of: microsecond, pid, and whether it is then on.
    pub switches: Vec<(u64, u32, bool)>,
    spares: Spares,
    /// Offsets and sizes of tables that had been claimed, but not filled in.
    unready: Vec<(usize, usize)>,
    /// Those before `first` are from earlier recordings, and only the revived ones are in use.
    first: usize,
    revived: BTreeSet<usize>,
    next: usize,
    /// No table may end beyond this.
    limit: usize,
    /// The size of those that have not been released.
    bytes: usize,
}

impl<M: Shared> Tables<M> {
    pub fn new(mut memory: M, first: usize) -> Self {
        let (limit, journal) = (memory.capacity(), Journal::new(&mut memory));

        Tables {
            memory,
            is_damaged: false,
            of_stubs: Default::default(),
            owners: Default::default(),
            marks: Default::default(),
            journal,
            switches: Default::default(),
            spares: Default::default(),
            unready: Default::default(),
            first,
            revived: BTreeSet::new(),
            next: first,
            limit,
            bytes: 0,
        }
    }

    fn half_word(&mut self, offset: usize) -> u32 {
        (self.memory.word(offset & !7) >> (8 * (offset & 4))) as u32
    }

    /// Lets the agents claim `ahead` bytes more than they have, or as much again, up to `most` in all.
    pub fn grant(&mut self, ahead: usize, most: usize) {
        let credit = (ahead + self.bytes).min(most.saturating_sub(self.bytes));
        let limit = self.next + credit;
        // What was granted before may be claimed at any moment.
        self.limit =
            if self.limit == self.memory.capacity() { limit } else { self.limit.max(limit) };
        self.memory.set_word(offset_of!(Header, limit), limit as u64);
    }

    /// A table is claimed only when a smaller one is full. Reading one that was not would make its pages real.
    fn is_credible(&self, bytes: usize) -> bool {
        bytes <= UNQUESTIONED || bytes - UNQUESTIONED <= self.memory.resident().saturating_mul(8)
    }

    /// Takes note of new tables, and of what the journal says.
    pub fn find(&mut self) {
        // First, so that the table of each mark is then found.
        let entries = self.journal.take(&mut self.memory);
        for (entry, _) in &entries {
            if let JournalEntry::Revived { offset } = *entry {
                self.revive(offset);
            }
        }
        self.find_tables();
        for (entry, value) in entries {
            match entry {
                JournalEntry::Switch { pid, on } => self.switches.push((value, pid, on)),
                JournalEntry::Revived { .. } => {}
                JournalEntry::Mark { tid, offset } => {
                    if let Some((table, marks)) = self.marks.range_mut(..offset).next_back() {
                        marks.push(Mark { offset: offset - table, calls: value, tid });
                    }
                }
            }
        }
    }

    /// Takes in a table for the stubs that lies before our own.
    fn revive(&mut self, offset: usize) {
        let pages = self.of_stubs.0.pages as usize;
        let bytes = pages * PAGE;
        let is_placed = offset.is_multiple_of(PAGE) && offset >= abi::FIRST_TABLE;
        let overlaps = self
            .revived
            .range(offset.saturating_sub(bytes) + 1..offset + bytes + 1)
            .any(|&other| other < offset + bytes);
        if pages == 0 || !is_placed || offset + bytes > self.first || overlaps {
            self.is_damaged = true;
            return;
        }
        self.revived.insert(offset);
        self.unready.push((offset, pages));
        self.bytes += self.cost(pages);
    }

    /// The pages of a table's slots, and how many counters follow those.
    fn shape(&self, pages: usize) -> (usize, usize) {
        let (layout, counters) = self.of_stubs;
        if pages == layout.pages as usize {
            (layout.hash_pages as usize, counters)
        } else {
            (pages, 0)
        }
    }

    /// How much of a table we read to no purpose, if a process has made it up. A table for the stubs may
    /// well be empty.
    fn cost(&self, pages: usize) -> usize {
        if pages == self.of_stubs.0.pages as usize { PAGE } else { pages * PAGE }
    }

    pub fn is_due(&self) -> bool {
        self.marks.values().map(Vec::len).sum::<usize>() > MOST_MARKS
    }

    fn find_tables(&mut self) {
        for (offset, pages) in self.spares.renew(&mut self.memory) {
            self.unready.push((offset, pages));
            self.bytes += self.cost(pages);
        }
        while let pages @ 1.. = self.half_word(self.next + offset_of!(abi::Table, pages)) as usize {
            if self.next + pages * PAGE > self.limit
                || !self.is_credible(self.bytes + self.cost(pages))
            {
                self.is_damaged = true;
                break;
            }
            self.unready.push((self.next, pages));
            self.next += pages * PAGE;
            self.bytes += self.cost(pages);
        }
        for (offset, pages) in std::mem::take(&mut self.unready) {
            let mut field = |at| self.half_word(offset + at);
            if field(offset_of!(abi::Table, ready)) == 0 {
                self.unready.push((offset, pages));
                continue;
            }
            let pid = field(offset_of!(abi::Table, pid));
            self.owners.entry(pid).or_default().push(Table {
                offset,
                pages,
                taken: Taken::default(),
            });
            self.marks.insert(offset, Vec::new());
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
        let top = self.memory.word(offset_of!(Header, top));
        for Table { offset, pages, .. } in self.owners.remove(&pid).unwrap_or_default() {
            self.bytes = self.bytes.saturating_sub(self.cost(pages));
            self.marks.remove(&offset);
            // The agent still needs the size of a table that `top` has not passed.
            if (offset + pages * PAGE) as u64 <= top
                && self.memory.discard(offset, pages * PAGE).or_log("free a table").is_some()
            {
                self.spares.add(offset, pages);
            }
        }
    }

    /// The calls that a process has made since the last time, from its oldest table to its newest,
    /// and a time by which it had made them all.
    pub fn read(&mut self, label: u32) -> (u64, Vec<NewCalls>) {
        let Some(mut tables) = self.owners.remove(&label) else { return Default::default() };
        // In this order: a thread that takes over a table marks it, signs it, and then counts in it.
        let latest: Vec<_> = tables.iter().map(|table| self.latest_marks(table)).collect();
        self.find();
        let read = |(table, latest)| self.read_table(table, latest);
        let mut all: Vec<_> = tables.iter_mut().zip(latest).map(read).collect();
        // The agent stamps only each thread's latest table with the end of its version. That is
        // read after the clock, so that a version with no end is known to have lasted until then.
        let (time, mut ends) = (sys::now(), HashMap::new());
        let key = |calls: &NewCalls| (calls.map_version, if label == 0 { calls.since } else { 0 });
        for (table, calls) in tables.iter().zip(&all) {
            let end = ends.entry(key(calls)).or_insert(0);
            *end = self.memory.word(table.offset + offset_of!(abi::Table, until)).max(*end);
        }
        all.iter_mut().for_each(|calls| calls.until = ends[&key(calls)]);
        self.owners.entry(label).or_default().splice(..0, tables);
        (time, all)
    }

    /// A mark for each counter that has new calls, as if the table's present thread ended now.
    fn latest_marks(&mut self, table: &Table) -> Vec<Mark> {
        let (hash_pages, counters) = self.shape(table.pages);
        let (first_counter, start) = (hash_pages * PAGE, table.offset);
        let whole = start..start + first_counter + 8 * counters;
        let parts = if table.pages <= FEW_PAGES { vec![whole] } else { self.memory.touched(whole) };
        let mut new = Vec::new();
        for part in parts {
            let Some(words) = self.memory.words(part.start, part.len() / 8) else {
                self.is_damaged = true;
                return Vec::new();
            };
            // Each part begins a page.
            let offsets = (part.start - start..).step_by(8 * Taken::GROUP);
            for (first, group) in offsets.zip(words.chunks(Taken::GROUP)) {
                if group.iter().fold(0, |any, word| any | word.load(Acquire)) == 0 {
                    continue;
                }
                for (index, (word, &taken)) in
                    group.iter().zip(table.taken.group(first)).enumerate()
                {
                    let (offset, calls) = (first + 8 * index, word.load(Acquire));
                    if calls > taken
                        && (offset >= first_counter || slot_of(offset, hash_pages).is_some())
                    {
                        new.push(Mark { offset, calls, tid: 0 });
                    }
                }
            }
        }
        let tid = self.half_word(start + offset_of!(abi::Table, tid));
        new.iter_mut().for_each(|mark| mark.tid = tid);
        new
    }

    fn read_table(&mut self, table: &mut Table, latest: Vec<Mark>) -> NewCalls {
        let snapshot = self.half_word(table.offset + offset_of!(abi::Table, snapshot));
        let map_version = self.half_word(table.offset + offset_of!(abi::Table, map_version));
        let since = self.memory.word(table.offset + offset_of!(abi::Table, since));
        let (hash_pages, counters) = self.shape(table.pages);
        let (mut arcs, mut direct) = (Vec::new(), Vec::new());
        let marks = self.marks.insert(table.offset, Vec::new());
        for Mark { offset, calls: total, tid } in marks.into_iter().flatten().chain(latest) {
            let slot = slot_of(offset, hash_pages);
            let counter = offset.checked_sub(hash_pages * PAGE).map(|offset| offset / 8);
            let counter = counter.filter(|&counter| counter < counters && offset % 8 == 0);
            if slot.is_none() && counter.is_none() {
                continue;
            }
            let taken = table.taken.at(offset);
            let calls @ 1.. = total.saturating_sub(*taken) else { continue };
            *taken = total;
            if let Some(counter) = counter {
                // A caller may have got its place among a function's since the word before was read.
                let before = Some(*table.taken.at(offset - 8)).filter(|&before| before != 0);
                let before = before.unwrap_or_else(|| self.memory.word(table.offset + offset - 8));
                direct.push(DirectCalls { counter, tid, calls, totals: [before, total] });
            } else if let Some(slot) = slot {
                let mut field = |at| RuntimeAddr(self.memory.word(table.offset + slot + at));
                let caller = field(offset_of!(Slot, caller));
                let callee = field(offset_of!(Slot, callee));
                arcs.push(RawArc { tid, caller, callee, calls });
            }
        }
        let regions = self.regions_of(table.offset);
        NewCalls { arcs, direct, regions, snapshot, map_version, since, until: 0 }
    }

    fn regions_of(&mut self, mut table: usize) -> Vec<RuntimeAddr> {
        let mut functions = Vec::new();
        while functions.len() < abi::MOST_REGION_DEPTH
            && self.marks.contains_key(&table)
            && let function @ 1.. = self.memory.word(table + offset_of!(abi::Table, region))
        {
            functions.insert(0, RuntimeAddr(function));
            table = self.half_word(table + offset_of!(abi::Table, outer)) as usize * PAGE;
        }
        functions
    }
}
