//! A plan as it applies to one mapping of its file.
//!
//! A library's stubs go 1 GiB above it and a program's just below it, if those places are free. So they are
//! the same bytes in every process, apart from their first page, and processes share one file of them.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::opening::is_in_one_page;
use super::plan::{Patch, Plan, Purpose};

use crate::instrument::abi::{PAGE, StubFile};
use crate::instrument::agent::{Symbol, symbols};
use crate::profile::ElfAddr;
use crate::target::files::{CodeId, StubsName};
use crate::target::space::Mapping;

/// Left unmapped on each side, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;
const REACH: u64 = i32::MAX as u64 - (1 << 20);
/// The kernel puts libraries side by side and maps nothing above them, so each one's stubs can go so far up.
const USUAL_DISTANCE: u64 = 1 << 30;
/// A file is made, and code is patched, in pieces that stay in the processor's cache.
pub(super) const PIECE_BYTES: usize = 1 << 16;

/// The file that some stubs serve, and what was added to its addresses.
pub fn served_by(stubs: &Mapping) -> Option<(CodeId, u64)> {
    let StubsName { served, distance } = StubsName::of(&stubs.code)?;
    Some((served, stubs.addresses.start.wrapping_sub(distance)))
}

/// The offsets from `%gs` that a plan has got, in each thread's table.
#[derive(Clone, Copy, Default, Hash, PartialEq)]
pub struct Claimed {
    pub timers: Option<u32>,
    pub sites: Option<u32>,
}

/// All that a file of stubs depends on besides its plan. Processes share one for which this is the same.
#[derive(Clone, Copy, PartialEq)]
pub struct Setting {
    /// From address 0 of the file that they serve.
    distance: u64,
    claimed: Claimed,
}

#[derive(Clone)]
pub struct Stubs {
    pub text: Mapping,
    pub plan: Arc<Plan>,
    pub bias: u64,
    /// Where they go.
    pub start: u64,
    bytes: usize,
    /// Without counters for the sites, every call is counted at its callee.
    pub(super) claimed: Claimed,
}

impl Stubs {
    /// The new stubs have no address yet.
    pub fn new(text: &Mapping, plan: Arc<Plan>, claimed: Claimed) -> Result<Stubs> {
        let bias = text.runtime(ElfAddr(0)).context("its file can't be read")?.0;
        ensure!(
            claimed.timers.is_some() || plan.timers.is_empty(),
            "there is no room for its timers"
        );
        if plan.ledger.is_some() {
            ensure!(claimed.sites.is_some(), "there is no room for its counters");
            ensure!(!text.is_moved, "the program runs a copy of its code");
        }
        let trailer_bytes = if plan.assembly.is_live { plan.trailer_bytes() } else { 0 };
        let bytes = (2 * plan.assembly.code.len() + trailer_bytes).next_multiple_of(PAGE);
        Ok(Stubs { text: text.clone(), plan, bias, start: 0, bytes, claimed })
    }

    /// The addresses of the whole file that they serve.
    fn served(&self) -> Range<u64> {
        let extent = self.text.extent().unwrap_or(self.text.addresses.clone());
        extent.start / PAGE as u64 * PAGE as u64..extent.end
    }

    /// How far apart the furthest bytes of the stubs and their file would be.
    fn span_at(&self, start: u64) -> u64 {
        let served = self.served();
        served.end.max(start + self.bytes() as u64) - served.start.min(start)
    }

    /// A place that is free as a rule, and at the same distance in every process.
    pub fn usual_place(&self, reserved: &[Range<u64>]) -> Option<u64> {
        let (low, bytes) = (self.served().start, self.bytes() as u64);
        let places = [Some(low + USUAL_DISTANCE), low.checked_sub(GUARD_BYTES + bytes)];
        places.into_iter().flatten().find(|&start| {
            self.span_at(start) < REACH
                && reserved.iter().all(|kept| start + bytes <= kept.start || kept.end <= start)
        })
    }

    /// The nearest place that is clear of these addresses.
    pub fn free_place(&self, mut taken: Vec<Range<u64>>) -> Option<u64> {
        taken.sort_by_key(|range| range.start);
        let (low, bytes) = (self.served().start, self.bytes() as u64);
        let (mut places, mut reached) = (Vec::new(), 0);
        for next in taken {
            let gap = reached + GUARD_BYTES..next.start.saturating_sub(GUARD_BYTES + bytes);
            if !gap.is_empty() {
                // The guards leave room for this.
                places.push(if gap.end < low { gap.end } else { gap.start } & !(PAGE as u64 - 1));
            }
            reached = next.end.max(reached);
        }
        let nearest = places.into_iter().min_by_key(|&start| self.span_at(start));
        nearest.filter(|&start| self.span_at(start) < REACH)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn setting(&self) -> Setting {
        Setting { distance: self.start.wrapping_sub(self.bias), claimed: self.claimed }
    }

    pub fn name(&self) -> String {
        StubsName { served: self.text.code.id, distance: self.setting().distance }.file_name()
    }

    pub(super) fn applies(&self, patch: &Patch) -> bool {
        patch.purpose != Purpose::Site || self.claimed.sites.is_some()
    }

    /// The last four bytes of a patch.
    pub(super) fn distance_of(&self, patch: &Patch) -> u32 {
        (self.setting().distance as u32).wrapping_add(patch.stub).wrapping_sub(patch.end)
    }

    /// What the agent needs to know.
    pub fn description(&self) -> StubFile {
        let (plan, text) = (&self.plan, &self.text.addresses);
        let witness = plan.patches.iter().rfind(|patch| {
            let distance = u64::from(patch.end - 4)..patch.end.into();
            patch.purpose != Purpose::Birth && self.applies(patch) && is_in_one_page(distance)
        });
        let flags = [
            (StubFile::COUNTS, witness.is_some()),
            (StubFile::DIRECT, self.claimed.sites.is_some() && plan.ledger.is_none()),
            (StubFile::BIRTHS, plan.has_births),
            (
                StubFile::SWITCHES_STACKS,
                plan.ledger.as_ref().is_some_and(|ledger| ledger.switches_stacks),
            ),
            (
                StubFile::ESSENTIAL,
                !plan.verdicts.is_empty()
                    || !plan.timers.is_empty()
                    || self.text.code.has_runtime(),
            ),
        ];
        StubFile {
            start: self.start,
            bytes: self.bytes() as u32,
            flags: flags.into_iter().filter(|&(_, is_set)| is_set).map(|(flag, _)| flag).sum(),
            text_start: text.start,
            text_bytes: (text.end - text.start) as u32,
            witness_at: witness
                .map_or(0, |patch| (self.bias + u64::from(patch.end) - 4 - text.start) as u32),
            witness: witness.map_or(0, |patch| self.distance_of(patch).into()),
            inode: self.text.code.stamp().inode(),
            bias: self.bias,
            code_bytes: plan.assembly.code.len() as u64,
            copies_at: plan.ledger.as_ref().map_or(0, |ledger| ledger.code_start),
            sidings_at: plan.ledger.as_ref().map_or(0, |ledger| ledger.sidings_start),
        }
    }

    /// What goes at their start in one process, whose agent is at this address.
    pub(super) fn head(&self, agent: u64) -> Vec<u8> {
        let (assembly, mut bytes) = (&self.plan.assembly, symbols::STUB_HEAD.bytes().to_vec());
        let (length, head) = (assembly.code.len() as u32, symbols::STUB_HEAD);
        let mut fill = |end: Symbol, value: &[u8]| fill_before(&mut bytes, head, end, value);
        fill(symbols::HEAD_LENGTH_AT, &(length - head.size as u32).to_le_bytes());
        for field in [
            symbols::HEAD_PUSHED_AT,
            symbols::HEAD_RED_ZONE_AT,
            symbols::HEAD_DISTANCES_AT,
            symbols::HEAD_FIRST_AT,
        ] {
            fill(field, &length.to_le_bytes());
        }
        // An unwinder looks up the byte before a return address.
        fill(symbols::HEAD_BIAS_AT, &(self.bias + 1).to_le_bytes());
        for (field, place) in [
            (symbols::HEAD_IS_CLOSED_AT, symbols::NEAR_IS_CLOSED),
            (symbols::HEAD_MISS_AT, symbols::NEAR_MISS),
            (symbols::HEAD_ON_ZERO_AT, symbols::ON_ZERO),
            (symbols::HEAD_START_TIMER_AT, symbols::START_TIMER),
            (symbols::HEAD_STOP_TIMER_AT, symbols::STOP_TIMER),
            (symbols::HEAD_STOP_TIMER_ELSEWHERE_AT, symbols::STOP_TIMER_ELSEWHERE),
            (symbols::HEAD_ESCAPE_AT, symbols::ESCAPE),
            (symbols::HEAD_NEW_CALLER_AT, symbols::NEW_CALLER),
            (symbols::HEAD_REGION_AT, symbols::REGION),
        ] {
            fill(field, &(agent + place.address).to_le_bytes());
        }
        bytes
    }

    /// Writes the file that the agent maps. Its [head](Stubs::head) is filled in after that.
    pub fn write_file(&self, mut file: impl Write) -> io::Result<()> {
        let (assembly, mut piece) = (&self.plan.assembly, Vec::new());
        for start in (0..assembly.code.len()).step_by(PIECE_BYTES) {
            // A field may lie across either end.
            let first = start.saturating_sub(3);
            let end = assembly.code.len().min(start + PIECE_BYTES);
            piece.clear();
            piece.extend_from_slice(&assembly.code[first..assembly.code.len().min(end + 3)]);
            self.relocate(&mut piece, first as u32..end as u32);
            file.write_all(&piece[start - first..end - first])?;
        }
        file.write_all(bytemuck::cast_slice(&assembly.origins))?;
        file.write_all(&vec![0; self.bytes() - 2 * assembly.code.len()])
    }

    /// Corrects the fields that begin at these offsets, with the first of which the piece begins.
    fn relocate(&self, piece: &mut [u8], offsets: Range<u32>) {
        let (Plan { assembly, sites, .. }, Claimed { timers, sites: counters }) =
            (&*self.plan, self.claimed);
        let mut change = |at: u32, to: &dyn Fn(u32) -> u32| {
            if let Some(field) = piece[(at - offsets.start) as usize..].first_chunk_mut() {
                *field = to(u32::from_le_bytes(*field)).to_le_bytes();
            }
        };
        for (fields, by) in [
            (&assembly.distances, (self.setting().distance as u32).wrapping_neg()),
            (&assembly.timers, timers.unwrap_or(0)),
            (&assembly.counters, counters.unwrap_or(0)),
        ] {
            for &at in within(fields, &offsets, |&at| at) {
                change(at, &|old| old.wrapping_add(by));
            }
        }
        let jumps = within(&assembly.copied_jumps, &offsets, |&[at, _]| at);
        for &[at, end] in jumps.iter().filter(|_| counters.is_some()) {
            if let Ok(index) = sites.binary_search_by_key(&end, |site| site.end) {
                change(at, &|_| sites[index].stub.wrapping_sub(at + 4));
            }
        }
    }
}

/// Puts a value just before a label, in a copy of these bytes of the agent's.
pub(super) fn fill_before(copy: &mut [u8], bytes: Symbol, label: Symbol, value: &[u8]) {
    let end = label.offset_in(bytes) as usize;
    copy[end - value.len()..end].copy_from_slice(value);
}

/// The part of a list, which is in order of some key, that has those keys.
pub(super) fn within<'a, T>(list: &'a [T], keys: &Range<u32>, key: impl Fn(&T) -> u32) -> &'a [T] {
    let rest = &list[list.partition_point(|item| key(item) < keys.start)..];
    &rest[..rest.partition_point(|item| key(item) < keys.end)]
}
