//! A plan as it applies to one mapping of its file.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::plan::{Plan, Purpose};
use crate::elf::STUBS;
use crate::instrument::abi::{PAGE, StubFile};
use crate::instrument::agent::{Symbol, symbols};
use crate::profile::ElfAddr;
use crate::target::files::{CodeId, STUBS_FILE};
use crate::target::space::Mapping;

/// Left unmapped on each side, so that an overrun faults as it would have.
const GUARD_BYTES: u64 = 1 << 16;
const REACH: u64 = i32::MAX as u64 - (1 << 20);

/// Stubs are named for the file that they serve, and for what was added to its addresses.
pub fn served_by(stubs: &Mapping) -> Option<(CodeId, u64)> {
    let (id, bias) = stubs.code.path.strip_prefix(STUBS)?.strip_prefix('-')?.split_once('-')?;
    Some((CodeId(id.parse().ok()?), u64::from_str_radix(bias, 16).ok()?))
}

/// Adds to the four bytes at this offset.
fn shift(bytes: &mut [u8], at: u32, by: u64) {
    if let Some(field) = bytes[at as usize..].first_chunk_mut() {
        *field = u32::from_le_bytes(*field).wrapping_add(by as u32).to_le_bytes();
    }
}

/// The offsets from `%gs` that a plan has got, in each thread's table.
#[derive(Clone, Copy, Default)]
pub struct Claimed {
    pub timers: Option<u32>,
    pub sites: Option<u32>,
}

#[derive(Clone)]
pub struct Stubs {
    pub text: Mapping,
    pub plan: Arc<Plan>,
    pub bias: u64,
    /// Where they go.
    pub start: u64,
    /// The offset from `%gs` of their first counter. Without one, every call is counted at its callee.
    pub counters: Option<u32>,
    /// That of their first timer.
    timers: u32,
}

impl Stubs {
    /// `taken` are the addresses that are in use or must stay free, in order.
    pub fn place(
        text: &Mapping,
        plan: Arc<Plan>,
        claimed: Claimed,
        taken: &[Range<u64>],
    ) -> Result<Stubs> {
        let bias = text.runtime(ElfAddr(0)).context("its file can't be read")?.0;
        ensure!(
            claimed.timers.is_some() || plan.timers.is_empty(),
            "there is no room for its timers"
        );
        let (counters, timers) = (claimed.sites, claimed.timers.unwrap_or(0));
        let mut stubs = Stubs { text: text.clone(), plan, bias, start: 0, counters, timers };
        let ends = text.code.segments.iter().map(|it| (it.addresses.start, it.zeroed_end));
        let (low, high) = (
            bias + ends.clone().map(|it| it.0).min().unwrap_or(0),
            bias + ends.map(|it| it.1).max().unwrap_or(0),
        );
        let (bytes, mut reached) = (stubs.bytes() as u64, 0);
        let places = taken.iter().filter_map(|next| {
            let first = reached + GUARD_BYTES;
            reached = next.end.max(reached);
            let gap = first..next.start.checked_sub(GUARD_BYTES + bytes)?;
            let start = if gap.end < low { gap.end } else { gap.start };
            (!gap.is_empty()).then_some((high.max(start + bytes) - low.min(start), start))
        });
        stubs.start = places
            .min()
            .filter(|(span, _)| *span < REACH)
            .context("no addresses near it are free")?
            .1;
        Ok(stubs)
    }

    fn bytes(&self) -> usize {
        (2 * self.plan.assembly.code.len()).next_multiple_of(PAGE)
    }

    pub fn name(&self) -> String {
        format!("{STUBS_FILE}-{}-{:x}", self.text.code.id.0, self.bias)
    }

    fn patches(&self) -> impl Iterator<Item = (Purpose, u64, &'static [u8], [u8; 4])> {
        let wanted = self
            .plan
            .patches
            .iter()
            .filter(|it| it.purpose != Purpose::Site || self.counters.is_some());
        wanted.map(|patch| {
            let end = self.bias + u64::from(patch.end);
            let distance = (self.start + u64::from(patch.stub)).wrapping_sub(end) as u32;
            (
                patch.purpose,
                end - 4 - patch.opcode.len() as u64,
                patch.opcode,
                distance.to_le_bytes(),
            )
        })
    }

    /// What the agent needs to know.
    pub fn description(&self) -> StubFile {
        let (plan, text) = (&self.plan, &self.text.addresses);
        let witness = self.patches().filter(|it| it.0 != Purpose::Birth).last();
        let flags = [
            (StubFile::COUNTS, witness.is_some()),
            (StubFile::DIRECT, self.counters.is_some()),
            (StubFile::BIRTHS, plan.has_births),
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
            flags: flags.into_iter().filter(|it| it.1).map(|it| it.0).sum(),
            text_start: text.start,
            text_bytes: (text.end - text.start) as u32,
            witness_at: witness
                .map_or(0, |(_, at, opcode, _)| (at - text.start) as u32 + opcode.len() as u32),
            witness: witness.map_or(0, |it| u32::from_le_bytes(it.3).into()),
            inode: self.text.code.stamp().inode(),
            bias: self.bias,
            code_bytes: plan.assembly.code.len() as u64,
        }
    }

    /// What the agent maps, if it is at this address itself.
    pub fn file(&self, agent: u64) -> Vec<u8> {
        let (assembly, mut bytes) = (&self.plan.assembly, Vec::with_capacity(self.bytes()));
        bytes.extend(&assembly.code);
        let (length, head) = (assembly.code.len() as u32, symbols::STUB_HEAD);
        let mut fill = |end: Symbol, value: &[u8]| {
            bytes[..end.offset_in(head) as usize]
                .rchunks_mut(value.len())
                .take(1)
                .for_each(|it| it.copy_from_slice(value));
        };
        fill(symbols::HEAD_LENGTH_AT, &(length - head.size as u32).to_le_bytes());
        for field in [symbols::HEAD_PUSHED_AT, symbols::HEAD_DISTANCES_AT, symbols::HEAD_FIRST_AT] {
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
        ] {
            fill(field, &(agent + place.address).to_le_bytes());
        }
        assembly
            .distances
            .iter()
            .for_each(|&at| shift(&mut bytes, at, self.bias.wrapping_sub(self.start)));
        assembly.timers.iter().for_each(|&at| shift(&mut bytes, at, self.timers.into()));
        if let Some(first) = self.counters {
            assembly.counters.iter().for_each(|&at| shift(&mut bytes, at, first.into()));
            for &(at, end) in &assembly.copied_jumps {
                if let Ok(index) = self.plan.sites.binary_search_by_key(&end, |site| site.end) {
                    let distance = self.plan.sites[index].stub.wrapping_sub(at + 4);
                    bytes[at as usize..][..4].copy_from_slice(&distance.to_le_bytes());
                }
            }
        }
        bytes.extend(bytemuck::cast_slice(&assembly.origins));
        bytes.resize(self.bytes(), 0);
        bytes
    }

    /// The writes that send the program there. It is whole after any of them, if they are made in this
    /// order. `read` gives its code as it is now, which only a plan that counts calls needs.
    pub fn writes(
        &self,
        read: impl FnOnce(&Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let births = self.patches().filter(|it| it.0 == Purpose::Birth);
        let mut writes = Vec::from_iter(
            births.map(|(_, at, opcode, distance)| (at, [opcode, &distance].concat())),
        );
        if !self.plan.has(Purpose::Entry) {
            return Ok(writes);
        }
        let (start, mut live) = (self.text.addresses.start, read(&self.text.addresses)?);
        let linked = start.wrapping_sub(self.bias);
        let segment = self.text.code.main_code().context("it has no code")?;
        let original = self.text.code.read(segment.addresses.clone());
        let sites = self.plan.sites.iter().map(|site| site.end - 4..site.end);
        let is_unchanged = |Range { start, end }: Range<u32>| {
            let within = |first: u64| {
                (u64::from(start).wrapping_sub(first)) as usize
                    ..(u64::from(end).wrapping_sub(first)) as usize
            };
            live.get(within(linked))
                .is_some_and(|now| original.get(within(segment.addresses.start)) == Some(now))
        };
        let is_intact = self.plan.copied.iter().cloned().chain(sites).all(is_unchanged);
        ensure!(
            is_intact,
            "its code is not as its file has it, as when it has a breakpoint or a probe"
        );
        let mut is_changed = vec![false; live.len() / PAGE];
        for (_, at, opcode, distance) in self.patches() {
            let at = (at - start) as usize;
            live[at..][..opcode.len()].copy_from_slice(opcode);
            live[at + opcode.len()..][..4].copy_from_slice(&distance);
            is_changed[at / PAGE] = true;
        }
        for (at, hop) in &self.plan.hops {
            live[(self.bias + u64::from(*at) - start) as usize..][..hop.len()].copy_from_slice(hop);
        }
        let mut at = 0;
        for pages in is_changed.chunk_by(|one, next| one == next) {
            let piece = &live[at..at + pages.len() * PAGE];
            writes.extend(pages[0].then(|| (start + at as u64, piece.into())));
            at += piece.len();
        }
        Ok(writes)
    }
}
