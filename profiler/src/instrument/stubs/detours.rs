//! Finding room for a jump to a stub in the middle of a function.
//!
//! A *detour* is a run of instructions that a stub runs in their place. No call is among them, and nothing
//! leads to any but the first. So none is a return address, or a landing pad, which never follows on from
//! the instruction before it.
//!
//! Where fewer than five bytes can be moved, a two-byte jump reaches the spare room of another detour, at a
//! place with the same unwind rule.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use super::opening::{is_divertible, is_in_one_page};
use super::survey::{Survey, Text, Way};
use crate::profile::ElfAddr;
use crate::x86::{JUMP_BYTES, ends_flow, is_movable, is_padding};

pub const HOP_BYTES: u64 = 2;
/// How many instructions a detour may have: as a rule, and to take in the short jumps that lead into it.
const LENGTHS: [usize; 2] = [6, 40];
const MOST_CHOICES: usize = 4;

#[derive(Clone)]
pub struct Detour {
    pub code: Range<u64>,
    /// The end of the bytes that it leaves unused, which may take in the padding after it.
    room: u64,
    /// How many of those bytes hold jumps.
    used: u64,
    /// Where its own jump is. If that is not at its start, a short jump leads there.
    pub jump: u64,
}

/// A function's instructions.
pub struct Listing {
    pub code: Vec<Instruction>,
    /// Each address that its own jumps and constants lead to, with where those are. In order.
    targets: Vec<(u64, u64)>,
    /// There may be ways into it that are not known.
    pub is_opaque: bool,
    pub is_part: bool,
}

pub struct Detours<'a> {
    text: Text<'a>,
    survey: &'a Survey,
    listings: FxHashMap<usize, Listing>,
    /// The ends of the bytes that are patched or copied, by their starts.
    taken: BTreeMap<u64, u64>,
    /// By their starts.
    pub made: BTreeMap<u64, Detour>,
}

/// Whether these instructions begin with `nop`s that may be there to align a landing pad.
fn may_hold_aligned_pad(run: &[Instruction]) -> bool {
    let first = run.iter().position(|instruction| instruction.mnemonic() != Mnemonic::Nop);
    first.is_some_and(|at| at > 0 && run[at].ip().is_multiple_of(8))
}

impl Listing {
    pub fn of(text: Text, survey: &Survey, index: usize) -> Listing {
        let function = &survey.functions[index];
        let code = Vec::from_iter(text.decoder(function.addresses.clone()));
        let target =
            |instruction: &Instruction| match (instruction.op0_kind(), instruction.op1_kind()) {
                (OpKind::NearBranch64, _) => {
                    Some((instruction.near_branch_target(), instruction.ip()))
                }
                (_, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
                    Some((instruction.immediate(1), 0))
                }
                _ => None,
            };
        let mut targets = Vec::from_iter(code.iter().filter_map(target));
        targets.sort_unstable();
        let inner = survey.landings(function.addresses.start + 1..function.addresses.end);
        // A label whose address is taken may be the base of a table of differences.
        let has_label = inner.iter().any(|landing| landing.way == Way::Address);
        let is_by_table = |instruction: &Instruction| {
            instruction.flow_control() == FlowControl::IndirectBranch
                && !super::returns::may_be_unwound(text, instruction.ip())
        };
        let lacks_table = function.has_unread_table
            || code.iter().any(is_by_table)
                && !inner.iter().any(|landing| landing.way == Way::Table);
        // The survey does not follow a table of addresses from a part back into its function.
        let others = targets.iter().filter_map(|&(to, _)| survey.function_at(to));
        let has_table_in_part = others
            .filter(|other| other.jumps_by_table)
            .any(|other| survey.is_part(text.image, other));
        let is_part = survey.is_part(text.image, function);
        let is_opaque = has_label || lacks_table || has_table_in_part || is_part;
        Listing { code, targets, is_opaque, is_part }
    }

    /// The end of the padding that begins here, which nothing can reach.
    pub fn padding(&self, text: Text, survey: &Survey, start: u64) -> u64 {
        let is_reached = |address: u64| {
            !survey.landings(address..address + 1).is_empty()
                || !self.targets(address..address + 1).is_empty()
                || survey
                    .function_at(address)
                    .is_some_and(|function| function.addresses.start == address)
        };
        let code = text.decoder(start..(start + 64).min(text.code.addresses.end)).into_iter();
        let is_unused = |filler: &Instruction| is_padding(filler) && !is_reached(filler.ip());
        // Padding ends at the first aligned address. What follows may be a landing pad that begins with a `nop`.
        let mut ends = code
            .take_while(is_unused)
            .map(|instruction| instruction.next_ip())
            .filter(|end| end.is_multiple_of(8));
        if start.is_multiple_of(16) { start } else { ends.next().unwrap_or(start) }
    }

    pub fn targets(&self, addresses: Range<u64>) -> &[(u64, u64)] {
        let before = |address| self.targets.partition_point(|&(to, _)| to < address);
        &self.targets[before(addresses.start)..before(addresses.end.max(addresses.start))]
    }
}

impl<'a> Detours<'a> {
    pub fn new(
        text: Text<'a>,
        survey: &'a Survey,
        taken: impl Iterator<Item = Range<u64>>,
    ) -> Self {
        let (mut taken, mut joined) = (Vec::from_iter(taken), Vec::<(u64, u64)>::new());
        taken.sort_unstable_by_key(|range| range.start);
        for Range { start, end } in taken {
            match joined.last_mut() {
                Some(last) if start < last.1 => last.1 = end.max(last.1),
                _ => joined.push((start, end)),
            }
        }
        let (listings, made) = Default::default();
        Detours { text, survey, listings, taken: joined.into_iter().collect(), made }
    }

    pub fn has(&self, address: u64) -> bool {
        self.made
            .range(..=address)
            .next_back()
            .is_some_and(|(_, detour)| detour.code.contains(&address))
    }

    fn is_free(&self, Range { start, end }: Range<u64>) -> bool {
        self.taken.range(..end).next_back().is_none_or(|(_, &last)| last <= start)
    }

    /// The index of the function with this instruction, which then has a listing, and its index in that.
    fn locate(&mut self, address: u64) -> Option<(usize, usize)> {
        let (text, survey) = (self.text, self.survey);
        let index =
            survey.index_at(address).filter(|&index| survey.functions[index].may_be_patched())?;
        let listing =
            self.listings.entry(index).or_insert_with(|| Listing::of(text, survey, index));
        Some((index, listing.code.binary_search_by_key(&address, Instruction::ip).ok()?))
    }

    /// The call at this address, if it can be led to a stub and only the instruction before it leads there.
    pub fn claim_call(&mut self, address: u64) -> Option<Instruction> {
        let (index, at) = self.locate(address)?;
        let (listing, first) = (&self.listings[&index], address..address + 1);
        let call = listing.code[at];
        let target = call.near_branch_target();
        let is_sound = is_divertible(&call)
            && !listing.is_opaque
            && listing.targets(first.clone()).is_empty()
            && self.survey.landings(first).is_empty()
            && self.is_free(address..call.next_ip())
            && is_in_one_page(address..call.next_ip())
            // In a static program, it is the calls of some of these that hooks have patched.
            && !self.text.image.runtime_functions().any(|hooked| hooked.start == target);
        if !is_sound {
            return None;
        }
        self.taken.insert(address, call.next_ip());
        Some(call)
    }

    /// The detours around this instruction that have so many bytes, all in one page. The shortest come first.
    fn find(&mut self, address: u64, bytes: u64, most: usize) -> Vec<Detour> {
        let Some((index, at)) = self.locate(address) else { return Vec::new() };
        let (survey, listing) = (self.survey, &self.listings[&index]);
        let around = |(before, after): (usize, usize)| {
            let run = listing.code.get(at.checked_sub(before)?..=at + after)?;
            let (last, rest) = run.split_last()?;
            let (code, inner) = (run[0].ip()..last.next_ip(), run[0].ip() + 1..last.next_ip());
            let room = if ends_flow(last) {
                listing.padding(self.text, survey, code.end)
            } else {
                code.end
            };
            let is_sound = run.iter().all(|instruction| {
                is_movable(instruction)
                    && !matches!(instruction.code(), Code::Syscall | Code::Endbr64)
            }) && !rest.iter().any(ends_flow)
                && !may_hold_aligned_pad(run)
                && room - code.start >= bytes
                && self.is_free(code.start..room)
                && is_in_one_page(code.start..code.start + bytes)
                && survey.landings(inner.clone()).iter().all(|landing| {
                    code.contains(&u64::from(landing.from).wrapping_sub(1))
                        && landing.way != Way::Address
                })
                && listing.targets(inner).iter().all(|(_, from)| code.contains(from));
            is_sound.then_some(Detour { jump: code.start, code, room, used: JUMP_BYTES })
        };
        // No table leads into a prologue. A part has none, and may have a landing pad at its second byte.
        let is_first = !listing.is_part
            && listing.code[..at].iter().all(|instruction| instruction.code() == Code::Endbr64);
        let most = if listing.is_opaque && !is_first { 1 } else { most };
        (0..most)
            .flat_map(|length| (0..=length).map(move |before| (before, length - before)))
            .filter_map(around)
            .take(MOST_CHOICES)
            .collect()
    }

    fn make(&mut self, detour: Detour) {
        self.taken.insert(detour.code.start, detour.room);
        self.made.insert(detour.code.start, detour);
    }

    /// Has a stub run this instruction, if there is room for a jump around it.
    pub fn add(&mut self, address: u64) {
        if !self.has(address)
            && let Some(detour) = self.find(address, JUMP_BYTES, LENGTHS[1]).into_iter().next()
        {
            self.make(detour);
        }
    }

    /// Finds five spare bytes that a short jump here can reach, if need be by making a detour for no other reason.
    fn claim_spare(&mut self, hop: u64) -> Option<u64> {
        let near = (hop + HOP_BYTES).saturating_sub(128)..hop + HOP_BYTES + 128;
        let (cfi, survey) = (self.text.image.cfi(), self.survey);
        let rule = cfi.rule_at(ElfAddr(hop));
        // A signal may find the thread at the spare bytes, with the stack that it had at the hop.
        let unwinds_alike = |spare| {
            let has_handlers =
                |address| cfi.function_at(address).is_some_and(|entry| entry.has_handlers);
            cfi.rule_at(ElfAddr(spare)) == rule
                && (survey.index_at(spare) == survey.index_at(hop)
                    || !has_handlers(spare) && !has_handlers(hop))
        };
        let fits = |detour: &Detour| {
            let spare = detour.code.start + detour.used;
            detour.jump == detour.code.start
                && spare + JUMP_BYTES <= detour.room
                && near.contains(&spare)
                && is_in_one_page(
                    hop.min(detour.code.start)..(hop + HOP_BYTES).max(spare + JUMP_BYTES),
                )
                && unwinds_alike(spare)
        };
        let known = self
            .made
            .range(near.clone())
            .map(|(_, detour)| detour)
            .find(|detour| fits(detour))
            .map(|detour| detour.code.start);
        let start = known.or_else(|| {
            let donor = near.clone().find_map(|address| {
                self.find(address, 2 * JUMP_BYTES, LENGTHS[0]).into_iter().find(fits)
            })?;
            self.make(donor.clone());
            Some(donor.code.start)
        })?;
        let donor = self.made.get_mut(&start)?;
        donor.used += JUMP_BYTES;
        Some(start + donor.used - JUMP_BYTES)
    }

    /// Has a stub run this instruction, by way of a short jump if it must.
    pub fn add_by_hop(&mut self, address: u64) {
        if self.has(address) {
            return;
        }
        for detour in self.find(address, HOP_BYTES, LENGTHS[0]) {
            let start = detour.code.start;
            self.taken.insert(start, detour.room);
            if let Some(jump) = self.claim_spare(start) {
                return self.make(Detour { jump, ..detour });
            }
            self.taken.remove(&start);
        }
    }
}
