//! Finding room for the patch at each door.
//!
//! The bytes of a copied function are free, but for those that still run where they are. A door with fewer than
//! five free bytes gets a short jump to an *island* of five others.
//!
//! With only one byte, the jump takes the next instruction's first byte for its distance. A block that ends
//! in a call which can be patched needs no patch: it runs where it is, and its call leads to its counter. The
//! last resort is the bytes of a call nearby, which the copy then emulates. Failing that, the function has no
//! copy.

use std::ops::Range;

use super::Source;
use super::blocks::{Block, Exit, Graph, Placement};
use crate::instrument::stubs::detours::HOP_BYTES;
use crate::instrument::stubs::opening::{Refusal, direct_opcode};
use crate::x86::{JUMP, JUMP_BYTES, SHORT_JUMP, is_padding};

const JUMP_LENGTH: u32 = JUMP_BYTES as u32;
const HOP_LENGTH: u32 = HOP_BYTES as u32;

pub struct Door {
    /// The index of its block.
    pub block: usize,
    /// Where its jump is. If that is not the block's start, a short jump leads there.
    pub jump: u32,
}

/// Which bytes of the code are free.
struct Bytes {
    first: u32,
    is_free: Vec<bool>,
}

impl Bytes {
    fn set(&mut self, addresses: Range<u32>, is_free: bool) {
        self.is_free
            [(addresses.start - self.first) as usize..(addresses.end - self.first) as usize]
            .fill(is_free);
    }

    /// How many bytes from here on are free, up to the length of a jump.
    fn room(&self, address: u32) -> u32 {
        let rest =
            self.is_free.get(address.wrapping_sub(self.first) as usize..).unwrap_or_default();
        rest.iter().take(JUMP_LENGTH as usize).take_while(|&&is_free| is_free).count() as u32
    }

    fn claim_island(&mut self, address: u32) -> Option<u32> {
        if self.room(address) < JUMP_LENGTH {
            return None;
        }
        self.set(address..address + JUMP_LENGTH, false);
        Some(address)
    }

    /// The nearest island for a short jump that ends here. It begins a run of free bytes, so that none is wasted.
    fn claim_near(&mut self, end: u32) -> Option<u32> {
        let places = (0..128).flat_map(|distance| [end + distance, end.wrapping_sub(distance + 1)]);
        let fits = |&place: &u32| self.room(place) == JUMP_LENGTH;
        let first = places.clone().filter(fits).find(|&place| self.room(place - 1) == 0);
        let place = first.or_else(|| places.clone().find(fits))?;
        self.claim_island(place)
    }
}

/// The end of the padding after a function, if that can't run.
fn end_of_padding(source: &Source, function: usize, last: &Block) -> u32 {
    let (end, next) = (u64::from(last.end), source.survey.functions.get(function + 1));
    let Some(next) = next.filter(|_| !last.goes_on() || last.is_dead()) else { return last.end };
    let fillers = source.text.decoder(end..next.addresses.start).into_iter();
    let mut ends = fillers.take_while(is_padding).map(|filler| filler.next_ip());
    // Code without a name may begin with a `nop`, and is aligned.
    let padded = ends.find(|&end| end == next.addresses.start || end.is_multiple_of(16));
    let is_unused = |&padded: &u64| {
        (padded == next.addresses.start || !end.is_multiple_of(16))
            && source.survey.landings(end..padded).is_empty()
    };
    padded.filter(is_unused).map_or(last.end, |padded| padded as u32)
}

fn free_bytes(source: &Source, graph: &Graph) -> Bytes {
    let Range { start, end } = source.text.code.addresses;
    let mut bytes = Bytes { first: start as u32, is_free: vec![false; (end - start) as usize] };
    for function in graph.copied() {
        let blocks = &graph.blocks[graph.blocks_of(function)];
        let last = &blocks[blocks.len() - 1];
        bytes.set(blocks[0].start..end_of_padding(source, function, last), true);
        for block in blocks {
            match block.placement {
                Placement::Resident => bytes.set(block.start..block.end, false),
                Placement::InPlace if block.leaves() => bytes.set(block.last..block.end, false),
                Placement::InPlace | Placement::Emulated => {}
            }
            if block.has_door {
                bytes.set(block.start..block.start + 1, false);
            }
        }
    }
    bytes
}

/// The byte that will be at the start of the block after this one, if that is known.
fn first_byte_after(source: &Source, graph: &Graph, at: usize, doors: &[Door]) -> Option<u8> {
    let (block, address) = (&graph.blocks[at], graph.blocks[at].start + 1);
    if let Some(next) = doors.last().filter(|door| graph.blocks[door.block].start == address) {
        return Some(if next.jump == address { JUMP } else { SHORT_JUMP });
    }
    let holder = if block.end > address { block } else { &graph.blocks[block.following? as usize] };
    if holder.may_be_hooked || graph.state_of(holder).refusal.is_some() {
        return None;
    }
    match holder.placement {
        Placement::Resident if holder.last == address => {
            Some(direct_opcode(&source.text.decoder(address.into()..holder.end.into()).decode())[0])
        }
        Placement::Resident => Some(source.text.from(address.into())[0]),
        Placement::InPlace if holder.leaves() && holder.last == address => {
            Some(source.text.from(address.into())[0])
        }
        Placement::InPlace | Placement::Emulated => None,
    }
}

/// Returns the doors, from the last to the first, and the blocks that have found no room.
fn try_all(source: &Source, graph: &Graph) -> (Vec<Door>, Vec<usize>) {
    const UNPLACED: u32 = 0;
    let mut bytes = free_bytes(source, graph);
    let (mut doors, mut failures, mut puns) = (Vec::new(), Vec::new(), Vec::new());
    for (at, block) in graph.blocks.iter().enumerate().rev() {
        let is_copied = graph.state_of(block).refusal.is_none();
        if !is_copied || !block.has_door || block.placement == Placement::Resident {
            continue;
        }
        if block.leaves() && block.placement == Placement::InPlace && block.last == block.start {
            failures.push(at);
            continue;
        }
        let room = 1 + bytes.room(block.start + 1);
        if room >= JUMP_LENGTH {
            bytes.set(block.start..block.start + JUMP_LENGTH, false);
        } else if room >= HOP_LENGTH {
            bytes.set(block.start..block.start + HOP_LENGTH, false);
        } else {
            puns.push((doors.len(), first_byte_after(source, graph, at, &doors)));
        }
        doors.push(Door {
            block: at,
            jump: if room >= JUMP_LENGTH { block.start } else { UNPLACED },
        });
    }
    // With one byte of room, the next instruction's first byte serves as the short jump's distance.
    for (index, distance) in puns {
        let Door { block, jump } = &mut doors[index];
        let end = graph.blocks[*block].start + HOP_LENGTH;
        let place = distance.map(|distance| end.wrapping_add_signed((distance as i8).into()));
        let island = place.and_then(|place| bytes.claim_island(place));
        failures.extend(island.is_none().then_some(*block));
        *jump = island.unwrap_or(end);
    }
    for Door { block, jump } in doors.iter_mut().filter(|door| door.jump == UNPLACED) {
        match bytes.claim_near(graph.blocks[*block].start + HOP_LENGTH) {
            Some(island) => *jump = island,
            None => failures.push(*block),
        }
    }
    (doors, failures)
}

/// Makes room for a door by emulating the call that is in its way, or else gives its function up.
fn remedy(graph: &mut Graph, at: usize) {
    let (door, function) = (graph.blocks[at], graph.blocks[at].function as usize);
    let is_movable = |block: &Block| {
        matches!(block.exit, Exit::Call(_))
            && block.placement != Placement::Emulated
            && !block.may_be_hooked
    };
    let own = graph.blocks_of(function);
    // The nearest call that a short jump can reach, and at best the one that follows.
    let distance = |block: &Block| {
        block
            .last
            .wrapping_sub(door.start)
            .min(door.start.wrapping_sub(block.last).saturating_add(JUMP_LENGTH))
    };
    let near = own.start.max(at.saturating_sub(32))..own.end.min(at + 32);
    let calls = near.filter(|&other| is_movable(&graph.blocks[other]));
    let nearest = calls.min_by_key(|&other| distance(&graph.blocks[other]));
    let is_hemmed_in = door.end == door.start + 1
        && door.following.is_some_and(|next| graph.blocks[next as usize].has_door);
    let reach = if is_hemmed_in { 32 } else { 120 };
    match nearest.filter(|&other| distance(&graph.blocks[other]) < reach) {
        Some(call) => graph.blocks[call].placement = Placement::Emulated,
        None if door.is_orphan => graph.blocks[at].has_door = false,
        None => graph.refuse(function, Refusal::NoRoom),
    }
}

/// Decides which blocks stay where they are and which functions have no copy. Returns the doors, in order.
pub fn assign(source: &Source, graph: &mut Graph) -> Vec<Door> {
    /// After so many rounds, a function that still lacks room is given up at once.
    const PATIENT_ROUNDS: usize = 12;
    for at in 0..graph.blocks.len() {
        let is_entry = graph.is_entry(at);
        let block = &mut graph.blocks[at];
        if block.has_door
            && block.is_divertible
            && block.flags.are_free_at_exit()
            && !block.moves_stack
            && !block.has_skipped_call
            && !is_entry
        {
            block.placement = Placement::Resident;
        }
    }
    for round in 0.. {
        let (mut doors, failures) = try_all(source, graph);
        if failures.is_empty() {
            doors.reverse();
            return doors;
        }
        for at in failures {
            if graph.state_of(&graph.blocks[at]).refusal.is_some() {
                continue;
            }
            if round < PATIENT_ROUNDS {
                remedy(graph, at);
            } else {
                graph.refuse(graph.blocks[at].function as usize, Refusal::NoRoom);
            }
        }
    }
    unreachable!("each round takes at least one function out")
}
