//! What one process has counted in the copies of its functions.

use std::collections::BTreeMap;

use super::counters::{Counters, DirectCalls};
use crate::instrument::abi::{DEPARTURE, RESUMPTION, TAG_SHIFT};
use crate::instrument::stubs::Word;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::replay::{Departure, Executions, RawArc};
use crate::target::files::CodeId;
use crate::target::space::{Place, Space};

/// The new counts of one region, or of none.
pub struct RegionCounts<'a> {
    /// The mappings that the process has.
    space: &'a Space,
    regions: &'a [Place],
    executions: BTreeMap<(u32, CodeId), Executions>,
}

impl<'a> RegionCounts<'a> {
    pub fn new(space: &'a Space, regions: &'a [Place]) -> RegionCounts<'a> {
        RegionCounts { space, regions, executions: BTreeMap::new() }
    }

    fn of(&mut self, tid: u32, file: CodeId) -> &mut Executions {
        self.executions.entry((tid, file)).or_insert_with(|| Executions {
            tid,
            file,
            regions: self.regions.into(),
            stretches: Vec::new(),
            departures: Vec::new(),
        })
    }

    /// Takes out the arcs that stand for signals, and are no calls.
    pub fn take_departures(&mut self, arcs: &mut Vec<RawArc>) {
        arcs.retain(|&RawArc { tid, caller, callee, calls }| {
            let times = match callee.0 >> TAG_SHIFT {
                DEPARTURE => i128::from(calls),
                RESUMPTION => -i128::from(calls),
                _ => return true,
            };
            if let Some(Place { code, address }) =
                self.space.at(caller).map(|text| text.place(caller))
            {
                let departure = Departure { address: address.0 as u32, offset: callee.0 as u32 };
                self.of(tid, code).departures.push((departure, times));
            }
            false
        });
    }

    /// Takes note of these counters. Adds the calls that they show to `arcs`, with the process's own addresses.
    pub fn add(&mut self, counters: &Counters, direct: &[DirectCalls], arcs: &mut Vec<RawArc>) {
        let mut biases = BTreeMap::new();
        for &DirectCalls { counter, tid, calls, totals: [before, _] } in direct {
            let Some((text, ledger, index)) = counters.in_copies(counter) else { continue };
            let Some(word) = ledger.word(index, before) else { continue };
            let bias = *biases.entry(text.code.id).or_insert_with(|| {
                let own = self.space.mappings().find(|own| own.code == text.code);
                own.unwrap_or(text).runtime(ElfAddr(0)).map_or(0, |start| start.0)
            });
            let runtime = |address: u32| RuntimeAddr(bias.wrapping_add(address.into()));
            let (Word::Stretch(first) | Word::Entry(first)) = word;
            for (index, stretch) in ledger.chain(first) {
                // Arcs name a callee as they would a return address, by the byte after.
                if index == first && matches!(word, Word::Entry(_)) {
                    let (caller, callee) = (RuntimeAddr(before), runtime(stretch.start + 1));
                    arcs.push(RawArc { tid, caller, callee, calls });
                } else if stretch.callee != 0 {
                    let (caller, callee) = (runtime(stretch.end), runtime(stretch.callee + 1));
                    arcs.push(RawArc { tid, caller, callee, calls });
                }
            }
            if ledger.counts_instructions {
                self.of(tid, text.code.id).stretches.push((first, calls));
            }
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Executions> {
        self.executions.into_values()
    }
}
