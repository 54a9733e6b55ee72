//! Choosing the patches by which stubs see the timed calls end.
//!
//! A `ret` often has no room for a jump. Then the instructions that lead to it are patched in its place, and their
//! stubs run copies of all the rest. The originals stay whole, for the threads that are among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Register};

use super::super::piece::{Piece, Stops};
use super::super::plan::{Plan, Purpose};
use super::super::planner::Planner;
use super::super::returns::{Calls, Ends};
use super::super::survey::Way;
use super::super::timers::TimedCalls;
use super::Entrance;
use super::copies::Copies;
use super::rooms::{self, Point, Rooms};
use crate::instrument::bells;
use crate::x86::{Fate, ends_flow, is_movable, is_padding};

/// No more instructions than this are copied for one `ret`.
const MOST_COPIED: usize = 64;

pub struct EndPoints<'a> {
    planner: &'a Planner<'a>,
    rooms: Rooms<'a>,
    pub stops: Stops,
    /// The ends of the instructions that lead to the stubs of functions' entrances.
    entrances: BTreeSet<u64>,
    /// The other instructions that lead to stubs, by their addresses.
    points: BTreeMap<u64, Point>,
    calls: BTreeMap<u64, Instruction>,
    /// The instructions that stubs run on into, each with whether every way to it comes by a stub.
    pub run_into: BTreeMap<u64, bool>,
    /// Those of them that a jump leads to.
    pub jumped_to: BTreeSet<u64>,
    /// The timers whose calls may end unseen.
    partial: Vec<usize>,
}

impl<'a> EndPoints<'a> {
    pub fn find(
        planner: &'a Planner<'a>,
        rooms: Rooms<'a>,
        entrances: impl Iterator<Item = Entrance>,
    ) -> EndPoints<'a> {
        let Stops { at_returns, at_other_returns, .. } = &planner.timers.stops;
        let mut found = EndPoints {
            planner,
            rooms,
            stops: Stops {
                at_returns: at_returns.clone(),
                at_other_returns: at_other_returns.clone(),
                ..Stops::default()
            },
            entrances: entrances.map(Entrance::end).collect(),
            points: BTreeMap::new(),
            calls: BTreeMap::new(),
            run_into: BTreeMap::new(),
            jumped_to: BTreeSet::new(),
            partial: Vec::new(),
        };
        for timed in &planner.timers.functions {
            let mut is_whole = timed.returns.is_whole;
            for exit in &timed.returns.exits {
                is_whole &= found.cover(exit.address, found.run_into.len() + MOST_COPIED);
            }
            found.partial.extend((!is_whole).then_some(timed.timer));
        }
        if !found.partial.is_empty() {
            found.watch_callers();
        }
        found
    }

    /// The instruction that has this byte, with the index of its function and its own index in that.
    fn locate(&mut self, address: u64) -> Option<(Instruction, usize, usize)> {
        let survey = &self.planner.survey;
        let index = survey.index_at(address)?;
        let function = &survey.functions[index];
        if !function.may_be_patched() || self.planner.is_hooked(&function.addresses) {
            return None;
        }
        let code = &self.rooms.listing(index).code;
        let at = code.partition_point(|instruction| instruction.next_ip() <= address);
        let instruction = *code.get(at)?;
        // The kernel restarts a sequence of rseq by the address that a thread has reached.
        let is_fixed = self.planner.is_wrapped(instruction.near_branch_target())
            || self.planner.has_rseq && instruction.code() != Code::Retnq
            || function.may_be_known_to_fault(&instruction);
        (!is_fixed).then_some((instruction, index, at))
    }

    /// Has a stub run this instruction whenever a thread gets to it, if it has room.
    fn patch_alone(&mut self, instruction: &Instruction) -> bool {
        if self.entrances.contains(&instruction.next_ip())
            || self.points.contains_key(&instruction.ip())
        {
            return true;
        }
        let point = self.rooms.in_place(instruction).or_else(|| self.rooms.by_hop(instruction, 0));
        self.points.extend(point.map(|point| (instruction.ip(), point)));
        point.is_some()
    }

    /// Has stubs run the instruction that has this byte. Returns false if some ways to it may not come by one.
    fn cover(&mut self, address: u64, limit: usize) -> bool {
        let Some((instruction, index, at)) =
            self.locate(address).filter(|found| is_copyable(&found.0))
        else {
            return false;
        };
        let address = instruction.ip();
        if let Some(&is_covered) = self.run_into.get(&address) {
            return is_covered;
        } else if self.patch_alone(&instruction) {
            return true;
        } else if self.run_into.len() >= limit {
            return false;
        }
        self.run_into.insert(address, true);
        let (ways, mut is_covered) = self.ways_to(index, at);
        for way in ways {
            is_covered &= self.cover(way, limit);
        }
        self.run_into.insert(address, is_covered);
        is_covered
    }

    /// A byte of each instruction that can come just before this one, and whether those are all the ways to it.
    fn ways_to(&mut self, index: usize, at: usize) -> (Vec<u64>, bool) {
        let (survey, listing) = (&self.planner.survey, self.rooms.listing(index));
        let address = listing.code[at].ip();
        let mut is_known = !listing.is_opaque || listing.is_part && at > 0;
        let mut ways = Vec::new();
        for &(_, from) in listing.targets(address..address + 1) {
            is_known &= from != 0;
            ways.extend((from != 0).then_some(from));
        }
        for landing in survey.landings(address..address + 1) {
            let is_jump = matches!(landing.way, Way::Jump | Way::Branch) && landing.from != 0;
            is_known &= is_jump;
            ways.extend(is_jump.then(|| u64::from(landing.from) - 1));
        }
        self.jumped_to.extend((!ways.is_empty()).then_some(address));
        // No thread runs the padding after a jump.
        let last = listing.code[..at].iter().rfind(|before| !is_padding(before));
        ways.extend(last.filter(|last| !ends_flow(last)).map(|_| address - 1));
        // A landing pad has no way to it that shows.
        let is_known = is_known && !ways.is_empty();
        (ways, is_known)
    }

    /// Has the callers of those functions look for the ends of their calls too.
    fn watch_callers(&mut self) {
        let Planner { text, survey, timers, .. } = self.planner;
        let ends = Ends::new(*text, survey);
        for timed in timers.functions.iter().filter(|timed| self.partial.contains(&timed.timer)) {
            for site in ends.return_sites(timed.index, Calls::Any) {
                if text.fate_of_flags(site) != Fate::Read {
                    self.stops.past_returns.entry(site).or_default().push(timed.timer);
                }
            }
        }
        for (site, timers) in std::mem::take(&mut self.stops.past_returns) {
            if let Some(address) = self.watch(site) {
                self.stops.past_returns.entry(address).or_default().extend(timers);
            }
        }
    }

    /// Has a stub run the instruction that a call returns to, or else one that follows it while the return address is
    /// still below the stack pointer. Returns the address of that.
    fn watch(&mut self, site: u64) -> Option<u64> {
        const MOST_PASSED: usize = 4;
        let (mut instruction, index, _) = self.locate(site)?;
        let (survey, listing) = (&self.planner.survey, self.rooms.listing(index));
        // A call puts its own return address in place of the last one, so only a return may lead to that.
        let is_only_returned_to = !listing.is_opaque
            && listing.targets(site..site + 1).is_empty()
            && survey.landings(site..site + 1).is_empty();
        if rooms::is_free_call(&instruction) && is_only_returned_to {
            self.calls.insert(site, instruction);
            return Some(site);
        }
        for _ in 0..MOST_PASSED {
            let address = instruction.ip();
            if !is_copyable(&instruction) || self.run_into.contains_key(&address) {
                return None;
            } else if self.planner.text.fate_of_flags(address) != Fate::Read
                && self.patch_alone(&instruction)
            {
                return Some(address);
            } else if instruction.flow_control() != FlowControl::Next
                || instruction.is_stack_instruction()
                || instruction.op0_register() == Register::RSP
            {
                return None;
            }
            instruction = self.locate(instruction.next_ip()).filter(|next| next.1 == index)?.0;
        }
        None
    }

    pub fn has_any_in(&self, addresses: Range<u64>) -> bool {
        self.points.range(addresses.clone()).next().is_some()
            || self.calls.range(addresses.clone()).next().is_some()
            || self.run_into.range(addresses).next().is_some()
    }

    /// Makes the stubs. Their patches take the place of those of call sites, whose stubs the copies lead to.
    pub fn patch(&self, copies: &Copies, plan: &mut Plan) {
        let points = self.points.values().map(|point| &point.instruction);
        let replaced = BTreeSet::from_iter(
            points.chain(self.calls.values()).map(|instruction| instruction.next_ip() as u32),
        );
        plan.patches
            .to_mut()
            .retain(|patch| patch.purpose != Purpose::Site || !replaced.contains(&patch.end));
        for (&site, call) in &self.calls {
            let stub = plan.assembly.begin();
            plan.assembly.add(&Piece::next_call(call, &self.stops.past_returns[&site]));
            plan.lead_call(call, Purpose::End, stub);
            plan.copied.push(site as u32..call.next_ip() as u32);
        }
        for (&start, &point) in &self.points {
            let stub = plan.assembly.begin();
            let end = copies.add(&mut plan.assembly, Piece::default(), start, start);
            plan.lead(point, Purpose::End, stub);
            plan.copied.push(start as u32..end as u32);
        }
        for &timer in &self.partial {
            if plan.timers[timer].timed_calls == TimedCalls::All {
                plan.timers[timer].timed_calls = TimedCalls::Some;
            }
        }
    }
}

/// A bell may be in place of the comparison after a system call.
fn is_copyable(instruction: &Instruction) -> bool {
    is_movable(instruction)
        && !matches!(instruction.code(), Code::Syscall | Code::Endbr64)
        && !bells::looks_for_error(instruction)
}
