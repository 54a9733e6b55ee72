//! What the counters of a file's copies mean, and the counts that follow from them.
//!
//! The agent tells where each signal has met a copy, and where the thread has gone on. The sums are corrected
//! by that.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::instrument::abi::{CALLER_MASK, ENTRY_BYTES};
use crate::instrument::stubs::plan::Column;

pub const NONE: u32 = u32::MAX;

/// A block, or an edge that has code of its own and no instruction of the program's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stretch {
    pub start: u32,
    /// From here on its instructions run where they are.
    pub stays_from: u32,
    pub end: u32,
    /// Where its code begins among the stubs.
    pub copy: u32,
    /// A thread that has got so far in that code has counted it.
    pub counted_at: u32,
    /// The stretch that is sure to follow, if that has no counter. Otherwise [`NONE`].
    pub next: u32,
    /// The stretch whose branch leads to it, if that is counted as the sum of its two ways. Otherwise [`NONE`].
    pub parent: u32,
    /// Where the function begins that it calls or jumps to, if its count is that of the arc. Otherwise 0.
    pub callee: u32,
}

/// A conditional branch.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Branch {
    pub address: u32,
    /// The stretch that it ends.
    pub stretch: u32,
    /// A stretch that runs once for each time that it is taken, or once for each time that it is not.
    pub witness: u32,
    pub is_witness_taken: u32,
}

/// A file's words in a thread's table are the callers of its entries, and then the counters of its stretches.
#[derive(Default)]
pub struct Ledger {
    pub counts_instructions: bool,
    /// Its code may do so. That is known only in a recording with regions.
    pub switches_stacks: bool,
    /// Where the copies begin among the stubs, and where the sidings do that follow them.
    pub code_start: u32,
    pub sidings_start: u32,
    /// In the order of their code.
    pub stretches: Column<Stretch>,
    /// In the order of their stretches.
    pub branches: Column<Branch>,
    /// For each function whose door counts calls: the stretch of that door.
    pub entries: Column<u32>,
    /// For each counter, its stretch.
    pub counters: Column<u32>,
    /// In order: the stretches that run where they are, and are counted only by their call.
    pub residents: Column<u32>,
    /// The starts and ends of the code whose every instruction is counted.
    pub covered: Column<[u32; 2]>,
    /// In order: where each island is, and the door that leads to it.
    pub islands: Column<[u32; 2]>,
}

/// What one word of a thread's table counts.
pub enum Word {
    Stretch(u32),
    /// The calls from one place through the door that is this stretch.
    Entry(u32),
}

/// The counts of one file, in one thread and region.
#[derive(Default)]
pub struct Totals {
    /// By stretch.
    runs: FxHashMap<u32, i128>,
    /// By stretch and address: how often a thread has left it before that instruction, less how often one has
    /// joined it there.
    departures: FxHashMap<(u32, u32), i128>,
}

/// Instructions that have all run equally often.
pub struct Run {
    pub start: u32,
    pub end: u32,
    pub times: u64,
}

fn clamp(count: i128) -> u64 {
    count.clamp(0, u64::MAX.into()) as u64
}

impl Ledger {
    /// The words that hold the callers of so many entries. Each caller's count follows its address.
    pub fn words_for_entries(entries: usize) -> usize {
        (entries * ENTRY_BYTES / 8 + CALLER_MASK as usize + 2).next_multiple_of(2)
    }

    pub fn words(&self) -> usize {
        Ledger::words_for_entries(self.entries.len()) + self.counters.len()
    }

    /// `before` is the value of the word before. It is `None` for a word that is no count.
    pub fn word(&self, index: usize, before: u64) -> Option<Word> {
        if let Some(counter) = index.checked_sub(Ledger::words_for_entries(self.entries.len())) {
            return self.counters.get(counter).copied().map(Word::Stretch);
        }
        let first = index.checked_sub(1 + (before & u64::from(CALLER_MASK)) as usize)?;
        if !(8 * first).is_multiple_of(ENTRY_BYTES) {
            return None;
        }
        let entry = 8 * first / ENTRY_BYTES;
        self.entries.get(entry).copied().map(Word::Entry)
    }

    /// A stretch, and those whose counts follow from its own.
    pub fn chain(&self, first: u32) -> impl Iterator<Item = (u32, &Stretch)> {
        let at = |index: u32| Some((index, self.stretches.get(index as usize)?));
        std::iter::successors(at(first), move |(_, stretch)| at(stretch.next))
    }

    /// The door that the jump at this address stands for, if that is an island.
    pub fn door_of(&self, address: u64) -> Option<u64> {
        let at = self.islands.binary_search_by_key(&address, |&[island, _]| island.into()).ok()?;
        Some(self.islands[at][1].into())
    }

    pub fn covers(&self, address: u64) -> bool {
        let at = self.covered.partition_point(|&[_, end]| u64::from(end) <= address);
        self.covered.get(at).is_some_and(|&[start, _]| u64::from(start) <= address)
    }

    /// The stretch that a thread is in, and whether it has been counted. `offset` is where the thread is among the
    /// stubs, or 0 if it is at the instruction itself.
    fn locate(&self, address: u32, offset: u32) -> Option<(u32, bool)> {
        let stretches = &self.stretches;
        if offset != 0 {
            let at = stretches.partition_point(|stretch| stretch.copy <= offset).checked_sub(1)?;
            return Some((at as u32, offset >= stretches[at].counted_at));
        }
        let is_before =
            |stretch: &Stretch| stretch.start <= address && stretch.copy < self.sidings_start;
        let at = stretches.partition_point(is_before).checked_sub(1)?;
        let Stretch { stays_from, end, .. } = stretches[at];
        let is_resident = self.residents.binary_search(&(at as u32)).is_ok();
        (stays_from..end).contains(&address).then_some((at as u32, !is_resident))
    }
}

impl Totals {
    /// Adds what a stretch's counter says.
    pub fn add(&mut self, ledger: &Ledger, stretch: u32, times: i128) {
        let Some(first) = ledger.stretches.get(stretch as usize) else { return };
        self.add_backwards(ledger, stretch, times);
        self.add_onwards(ledger, first.next, times);
    }

    /// Adds to a stretch, and to the summed ones by which a thread has come there.
    fn add_backwards(&mut self, ledger: &Ledger, mut index: u32, times: i128) {
        while let Some(stretch) = ledger.stretches.get(index as usize) {
            *self.runs.entry(index).or_default() += times;
            index = stretch.parent;
        }
    }

    fn add_onwards(&mut self, ledger: &Ledger, stretch: u32, times: i128) {
        for (index, _) in ledger.chain(stretch) {
            *self.runs.entry(index).or_default() += times;
        }
    }

    /// Takes note that threads have left the code before the instruction at `address`, so many times more than they
    /// have come back there. Returns the first stretch whose arc, like that of each in its chain, has
    /// therefore been counted so many times too often.
    pub fn depart(
        &mut self,
        ledger: &Ledger,
        address: u32,
        offset: u32,
        times: i128,
    ) -> Option<u32> {
        let (at, is_counted) = ledger.locate(address, offset)?;
        let stretch = &ledger.stretches[at as usize];
        *self.departures.entry((at, address.clamp(stretch.start, stretch.end))).or_default() +=
            times;
        if !is_counted {
            self.add_backwards(ledger, at, times);
            return None;
        }
        self.add_onwards(ledger, stretch.next, -times);
        Some(at)
    }

    pub fn blocks(&self) -> usize {
        self.runs.len()
    }

    /// In the order of their stretches.
    pub fn runs(&self, ledger: &Ledger) -> Vec<Run> {
        let mut departures =
            Vec::from_iter(self.departures.iter().map(|(&key, &times)| (key, times)));
        departures.sort_unstable();
        let mut indices = Vec::from_iter(self.runs.keys().copied());
        indices.extend(departures.iter().map(|&((at, _), _)| at));
        indices.sort_unstable();
        indices.dedup();
        let (mut runs, mut departures) = (Vec::new(), departures.into_iter().peekable());
        for at in indices {
            let Stretch { mut start, end, .. } = ledger.stretches[at as usize];
            let mut times = self.runs.get(&at).copied().unwrap_or(0);
            while let Some(((_, address), left)) = departures.next_if(|&((of, _), _)| of == at) {
                runs.push(Run { start, end: address, times: clamp(times) });
                (start, times) = (address, times - left);
            }
            runs.push(Run { start, end, times: clamp(times) });
        }
        runs.retain(|run| run.times > 0 && run.start < run.end);
        runs
    }

    /// The address of each branch that has been taken, and how often.
    pub fn taken(&self, ledger: &Ledger) -> Vec<(u32, u64)> {
        let runs = |stretch: u32| self.runs.get(&stretch).copied().unwrap_or(0);
        let mut left = FxHashMap::<u32, i128>::default();
        for (&(at, address), &times) in &self.departures {
            if address < ledger.stretches[at as usize].end {
                *left.entry(at).or_default() += times;
            }
        }
        let mut taken = Vec::new();
        let mut indices = Vec::from_iter(self.runs.keys());
        indices.sort_unstable();
        for at in indices {
            let Ok(found) = ledger.branches.binary_search_by_key(at, |branch| branch.stretch)
            else {
                continue;
            };
            let Branch { address, witness, is_witness_taken, .. } = ledger.branches[found];
            let all = runs(*at) - left.get(at).copied().unwrap_or(0);
            let times = if is_witness_taken != 0 { runs(witness) } else { all - runs(witness) };
            taken.push((address, clamp(times.min(all))));
        }
        taken.retain(|&(_, times)| times > 0);
        taken
    }
}
