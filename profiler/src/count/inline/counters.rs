//! Which call site each counter of an arena's tables for the stubs belongs to.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use crate::count::middle_of_bucket;
use crate::instrument::abi::{PAGE, StubLayout, Timer, buckets_and_room};
use crate::instrument::stubs::{Claimed, Ledger, Plan};
use crate::profile::ElfAddr;
use crate::replay::{Mappings, RawArc, Returns};
use crate::sys::ticks::Clock;
use crate::target::space::{Mapping, Place, Space};

const MOST_HASH_PAGES: usize = 128;
/// The most that either part of a table takes where address space is short, apart from the timers.
const FEW_PAGES: usize = 16;

/// What the size of a table depends on besides its files.
pub struct Room {
    /// How many counters are kept for plugins.
    pub spare: usize,
    /// The process has a limit on its address space, or locks its memory.
    pub is_short: bool,
}

/// The new calls of one counter.
pub struct DirectCalls {
    pub counter: usize,
    pub tid: u32,
    pub calls: u64,
    /// What the counter before it has reached, and what it has itself.
    pub totals: [u64; 2],
}

/// A file has the same counters in each process, wherever it is loaded.
struct Claim {
    /// The counters of its timers, and then those of its sites if there was room for them.
    words: Range<usize>,
    text: Mapping,
    plan: Arc<Plan>,
}

#[derive(Default)]
pub struct Counters {
    /// Once a process has stubs, its tables can't grow.
    pub layout: StubLayout,
    claims: Vec<Claim>,
}

impl Counters {
    /// Sizes the tables for these plans, the first time.
    pub fn lay_out<'a>(&mut self, plans: impl Iterator<Item = &'a Plan>, room: Room) -> StubLayout {
        if self.layout.pages == 0 {
            let (mut counters, mut entries, mut essential) = (room.spare, room.spare / 32, 0);
            // Neither timers nor copies can do without their words.
            for plan in plans {
                counters += plan.counters();
                entries += plan.entries;
                essential +=
                    if plan.ledger.is_some() { plan.counters() } else { plan.timer_words() };
            }
            let mut hash_pages = 1;
            while buckets_and_room(hash_pages).1 < entries && hash_pages < MOST_HASH_PAGES {
                hash_pages *= 2;
            }
            if room.is_short {
                hash_pages = hash_pages.min(FEW_PAGES);
                counters = counters.min(essential + FEW_PAGES * PAGE / 8);
            }
            let pages = (hash_pages + (8 * counters).div_ceil(PAGE).max(1)) | 1;
            let has_fsgsbase = crate::sys::has_fsgsbase().into();
            self.layout = StubLayout {
                pages: pages as u32,
                hash_pages: hash_pages as u32,
                has_fsgsbase,
                ..StubLayout::default()
            };
        }
        self.layout
    }

    pub fn used(&self) -> usize {
        self.claims.last().map_or(0, |last| last.words.end)
    }

    /// A file whose sites find no room is counted at its callees, and may still have its timers.
    pub fn claim(&mut self, text: &Mapping, plan: &Arc<Plan>) -> Claimed {
        let offset = |counter: usize| self.layout.hash_pages as usize * PAGE + 8 * counter;
        let words = match self.claims.iter().find(|claim| claim.text.code == text.code) {
            Some(claim) => claim.words.clone(),
            None => {
                let (first, limit) = (self.used(), self.layout.pages as usize * PAGE);
                let mut sizes = [plan.counters(), plan.timer_words()].into_iter();
                let Some(size @ 1..) = sizes.find(|size| offset(first + size) <= limit) else {
                    return Claimed::default();
                };
                let words = first..first + size;
                self.claims.push(Claim {
                    words: words.clone(),
                    text: text.clone(),
                    plan: Arc::clone(plan),
                });
                words
            }
        };
        let sites = offset(words.start + plan.timer_words()) as u32;
        Claimed {
            timers: Some(offset(words.start) as u32),
            sites: (words.len() == plan.counters()).then_some(sites),
        }
    }

    /// The claim that has this counter, with its index.
    fn claim_of(&self, counter: usize) -> Option<(usize, &Claim)> {
        let index = self.claims.partition_point(|claim| claim.words.end <= counter);
        Some((index, self.claims.get(index)?))
    }

    /// If copies have this counter: their file, their ledger, and the counter's index in that.
    pub fn in_copies(&self, counter: usize) -> Option<(&Mapping, &Ledger, usize)> {
        let (_, Claim { words, text, plan }) = self.claim_of(counter)?;
        Some((text, plan.ledger.as_ref()?, counter - words.start))
    }

    /// What these say of the timed functions.
    pub fn returns(&self, direct: &[DirectCalls]) -> Vec<Returns> {
        const WORDS: usize = size_of::<Timer>() / 8;
        const FIRST_SLOW: usize = offset_of!(Timer, slowest) / 8;
        const FIRST_BUCKET: usize = offset_of!(Timer, buckets) / 8;
        let (mut all, clock) = (BTreeMap::new(), LazyCell::new(Clock::now));
        for &DirectCalls { counter, tid, calls, totals: [end, length] } in direct {
            let Some((_, Claim { words, text, plan })) = self.claim_of(counter) else { continue };
            let word = counter - words.start;
            let Some(timer) = plan.timers.get(word / WORDS) else { continue };
            let function = Place { code: text.code.id, address: ElfAddr(timer.start) };
            let returns = all.entry((tid, function)).or_insert_with(|| Returns::new(tid, function));
            match word % WORDS {
                word @ FIRST_BUCKET.. => returns
                    .durations
                    .push((clock.nanoseconds(middle_of_bucket(word - FIRST_BUCKET)), calls)),
                word @ FIRST_SLOW.. if (word - FIRST_SLOW) % 2 == 1 => {
                    returns.slowest.push((clock.nanoseconds(length), clock.time_of(end)))
                }
                _ => {}
            }
        }
        all.into_values().collect()
    }

    /// For each file, the arcs of these calls and what their addresses refer to.
    pub fn arcs(&self, direct: &[DirectCalls]) -> impl Iterator<Item = (Vec<RawArc>, Mappings)> {
        let mut by_claim = BTreeMap::<usize, Vec<RawArc>>::new();
        for &DirectCalls { counter, tid, calls, .. } in direct {
            let Some((index, Claim { words, text, plan })) = self.claim_of(counter) else {
                continue;
            };
            let site = counter.checked_sub(words.start + plan.timer_words());
            let Some(site) = site.and_then(|site| plan.sites.get(site)) else { continue };
            let runtime = |address: u32| text.runtime(ElfAddr(address.into()));
            if let (Some(caller), Some(callee)) = (runtime(site.end), runtime(site.callee)) {
                by_claim.entry(index).or_default().push(RawArc { tid, caller, callee, calls });
            }
        }
        by_claim.into_iter().map(|(index, arcs)| {
            let mut space = Space::default();
            space.insert(self.claims[index].text.clone());
            (arcs, Mappings::Snapshot(Arc::new(space)))
        })
    }
}
