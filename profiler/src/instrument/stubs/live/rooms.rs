//! Finding room for a jump in place of one instruction.
//!
//! An instruction of five bytes has that room itself. One after which no thread goes on may use the padding behind it.
//! Any other takes a short jump, a *hop*, to a *spare*: a jump in padding that nothing else leads to.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::Instruction;
use rustc_hash::FxHashMap;

pub use super::super::detours::HOP_BYTES;
use super::super::detours::Listing;
use super::super::opening::{is_divertible, is_in_one_block};
use super::super::survey::{Survey, Text};
use crate::instrument::bells;
use crate::instrument::live_abi::LINE;
use crate::profile::ElfAddr;
use crate::x86::{JUMP_BYTES, ends_flow, is_padding};

/// An instruction that a jump can replace.
#[derive(Clone, Copy)]
pub struct Point {
    pub instruction: Instruction,
    pub spare: Option<u64>,
}

pub struct Rooms<'a> {
    text: Text<'a>,
    survey: &'a Survey,
    listings: FxHashMap<usize, Listing>,
    /// The ends of the padding that is used, by its starts.
    taken: BTreeMap<u64, u64>,
    points: FxHashMap<u64, Point>,
}

/// Whether one store can lead this call to a stub.
pub fn is_free_call(call: &Instruction) -> bool {
    let changed = if call.len() == JUMP_BYTES as usize { call.ip() + 1 } else { call.ip() };
    is_divertible(call) && is_in_one_block(changed..call.next_ip(), LINE)
}

impl<'a> Rooms<'a> {
    pub fn new(text: Text<'a>, survey: &'a Survey) -> Rooms<'a> {
        let taken = bells::spares(text.image).map(|spare| (spare, spare + JUMP_BYTES)).collect();
        Rooms { text, survey, taken, listings: FxHashMap::default(), points: FxHashMap::default() }
    }

    /// That of the function with this index.
    pub fn listing(&mut self, index: usize) -> &Listing {
        self.listings.entry(index).or_insert_with(|| Listing::of(self.text, self.survey, index))
    }

    fn is_free(&self, Range { start, end }: Range<u64>) -> bool {
        start >= end || self.taken.range(..end).next_back().is_none_or(|(_, &last)| last <= start)
    }

    /// The padding after the function with this index.
    fn gap(&self, index: usize) -> Range<u64> {
        let function = &self.survey.functions[index];
        let start = function.addresses.end;
        let Some(next) = self.survey.functions.get(index + 1) else {
            return start..self.padding_up_to(start, start.next_multiple_of(16));
        };
        // Beyond the first aligned address, nops may be the start of code that has no name.
        let limits = [
            next.addresses.start.min(start + LINE),
            next.addresses.start.min(start.next_multiple_of(16)),
        ];
        let end = if self.padding_up_to(start, limits[0]) == next.addresses.start {
            limits[0]
        } else {
            self.padding_up_to(start, limits[1])
        };
        if function.falls_through { start..start } else { start..end }
    }

    /// `end`, if all up to there is padding that nothing leads to. Otherwise `start`.
    fn padding_up_to(&self, start: u64, end: u64) -> u64 {
        let is_unused = end <= self.text.code.addresses.end
            && self.text.decoder(start..end).into_iter().all(|filler| is_padding(&filler))
            && self.survey.landings(start..end).is_empty();
        if is_unused { end } else { start }
    }

    /// The padding that follows an instruction of the function with this index, if no thread goes on there.
    fn padding_after(&mut self, index: usize, instruction: &Instruction) -> Range<u64> {
        let (start, function) = (instruction.next_ip(), &self.survey.functions[index]);
        if !ends_flow(instruction) {
            start..start
        } else if start == function.addresses.end {
            self.gap(index)
        } else if function.may_be_patched() {
            let (text, survey) = (self.text, self.survey);
            start..self.listing(index).padding(text, survey, start).min(function.addresses.end)
        } else {
            start..start
        }
    }

    /// The padding that so many bytes in place of this instruction would take. `None` if they don't fit.
    fn overhang(&mut self, instruction: &Instruction, bytes: u64) -> Option<Range<u64>> {
        let overhang = instruction.next_ip()..instruction.ip() + bytes;
        if !is_in_one_block(instruction.ip()..overhang.end, LINE) {
            return None;
        }
        let index = self.survey.index_at(instruction.ip())?;
        let fits =
            overhang.is_empty() || overhang.end <= self.padding_after(index, instruction).end;
        (fits && self.is_free(overhang.clone())).then_some(overhang)
    }

    fn claim(&mut self, point: Point, overhang: Range<u64>) -> Point {
        self.taken.extend((!overhang.is_empty()).then_some((overhang.start, overhang.end)));
        self.taken.extend(point.spare.map(|spare| (spare, spare + JUMP_BYTES)));
        self.points.insert(point.instruction.ip(), point);
        point
    }

    pub fn in_place(&mut self, instruction: &Instruction) -> Option<Point> {
        if let Some(&point) = self.points.get(&instruction.ip()) {
            return Some(point);
        }
        let overhang = self.overhang(instruction, JUMP_BYTES)?;
        Some(self.claim(Point { instruction: *instruction, spare: None }, overhang))
    }

    /// It takes a spare only if so many `others` are then left within its reach.
    pub fn by_hop(&mut self, instruction: &Instruction, others: usize) -> Option<Point> {
        let overhang = self.overhang(instruction, HOP_BYTES)?;
        let (hop, survey) = (instruction.ip(), self.survey);
        let near = (hop + HOP_BYTES).saturating_sub(128)..hop + HOP_BYTES + 128;
        let first = survey
            .functions
            .partition_point(|function| function.addresses.end + LINE <= near.start);
        let last = survey.functions.partition_point(|function| function.addresses.end < near.end);
        let gaps = Vec::from_iter((first..last).map(|index| self.gap(index)));
        let mut spares = self.spares_in(&gaps, hop, &near, &overhang);
        if spares.is_empty() && others == 0 {
            // A spare stays for good, so one inside the function is the second choice.
            let index =
                survey.index_at(hop).filter(|&index| survey.functions[index].may_be_patched())?;
            let mut code = self.listing(index).code.clone();
            code.retain(|other| near.contains(&other.next_ip()));
            let unused = Vec::from_iter(code.iter().map(|other| self.padding_after(index, other)));
            spares = self.spares_in(&unused, hop, &near, &overhang);
        }
        let spare = spares.first().filter(|_| spares.len() > others)?;
        Some(self.claim(Point { instruction: *instruction, spare: Some(*spare) }, overhang))
    }

    /// The best come first.
    fn spares_in(
        &self,
        paddings: &[Range<u64>],
        hop: u64,
        near: &Range<u64>,
        overhang: &Range<u64>,
    ) -> Vec<u64> {
        let cfi = self.text.image.cfi();
        // A signal may find a thread at the spare, with the stack that it had at the hop. The agent has unwind rules
        // for padding that has none.
        let unwinds_alike = |spare| {
            let around = |address| cfi.function_at(address).map(|entry| entry.addresses);
            around(spare).is_none()
                || around(spare) == around(hop)
                    && cfi.rule_at(ElfAddr(spare)) == cfi.rule_at(ElfAddr(hop))
        };
        let fits = |&spare: &u64| {
            near.contains(&spare)
                && !overhang.contains(&spare)
                && is_in_one_block(spare..spare + JUMP_BYTES, LINE)
                && self.is_free(spare..spare + JUMP_BYTES)
                && unwinds_alike(spare)
        };
        // The first bytes of padding are the last to go, since the `ret` before them may need them for a timer.
        let mut spares = Vec::new();
        for padding in paddings {
            let count = padding.end.saturating_sub(padding.start) / JUMP_BYTES;
            for spare in (1..=count).map(|slot| padding.end - slot * JUMP_BYTES).filter(fits) {
                spares.push((spare - padding.start < JUMP_BYTES - 1, spare));
            }
        }
        spares.sort_unstable();
        spares.into_iter().map(|(_, spare)| spare).collect()
    }
}
