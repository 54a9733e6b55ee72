//! Where in a block a counter may change the flags.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register, RflagsBits};

use super::Source;
use super::blocks::{Block, Exit, Graph, Role};
use crate::instrument::stubs::opening::Refusal;
use crate::instrument::stubs::returns::returns_flags;
use crate::x86::Fate;

/// An increment leaves the carry alone. Whatever reads the half carry reads these too.
const INCREMENTED: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::PF;

/// What a block does with the flags that an increment changes.
#[derive(Clone, Copy)]
pub struct Flags {
    /// The first of its instructions before which none of those holds a value for the block itself.
    free_from: Option<u32>,
    /// It sets them all from there on, so that later blocks don't matter.
    overwrites: bool,
    /// Whether a value in any flag, the carry too, is needed at its start and at its end.
    pub are_live: bool,
    are_live_after: bool,
    /// It sets the carry before it reads any flag.
    sets_carry: bool,
}

fn modified(instruction: &Instruction) -> u32 {
    // A shift by zero, or a string instruction that is repeated zero times, leaves the flags as they are.
    let is_shift = instruction.op1_register() == Register::CL
        && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
        || instruction.op2_register() == Register::CL;
    let is_repeated = instruction.is_string_instruction();
    if is_shift || is_repeated { 0 } else { instruction.rflags_modified() }
}

impl Flags {
    pub fn of(code: &[Instruction]) -> Flags {
        let mut flags = Flags {
            free_from: Some(code[0].ip() as u32),
            overwrites: false,
            are_live: false,
            are_live_after: false,
            sets_carry: false,
        };
        for (at, instruction) in code.iter().enumerate() {
            // A system call only passes them on.
            if instruction.flow_control() == FlowControl::Call {
                continue;
            }
            let (read, modified) = (instruction.rflags_read(), modified(instruction));
            flags.are_live |= read & RflagsBits::CF != 0 && !flags.sets_carry;
            flags.sets_carry |= modified & RflagsBits::CF != 0;
            if flags.overwrites {
                if flags.sets_carry {
                    break;
                }
                continue;
            }
            if read & INCREMENTED != 0 {
                flags.are_live = true;
                flags.free_from = code.get(at + 1).map(|next| next.ip() as u32);
            } else if modified & INCREMENTED == INCREMENTED {
                flags.overwrites = true;
            }
        }
        flags
    }

    /// The instruction before which a counter can go. Without one, it must save the flags.
    pub fn place_for_counter(&self) -> Option<u32> {
        self.free_from.filter(|_| self.overwrites || !self.are_live_after)
    }

    fn are_all_overwritten(&self) -> bool {
        self.overwrites && self.sets_carry
    }

    /// Whether whatever its call leads to may change any flag.
    pub fn are_free_at_exit(&self) -> bool {
        !self.are_live_after
    }
}

/// Whether what follows a block's exit needs the flags, as far as that is outside the graph.
fn are_needed_outside(source: &Source, block: &Block, returns: &mut Option<bool>) -> bool {
    let Source { text, survey, .. } = source;
    let mut returns =
        || *returns.get_or_insert_with(|| returns_flags(*text, survey, block.function as usize));
    let runs_on = block.goes_on() && !block.leaves() && block.following.is_none();
    let target = block.target_address().filter(|_| block.target.is_none());
    let mut outside = target.into_iter().chain(runs_on.then_some(block.end));
    let is_needed = |address: u32| match text.fate_of_flags(address.into()) {
        Fate::Read => true,
        Fate::Returned => !block.leaves() && returns(),
        Fate::Overwritten => false,
    };
    outside.any(is_needed) || block.exit == Exit::Return && returns()
}

/// Follows the flags backwards through all blocks, until nothing changes.
pub fn find(source: &Source, graph: &mut Graph) {
    for index in 0..graph.functions.len() {
        let (blocks, mut returns) = (graph.blocks_of(index), None);
        for block in &mut graph.blocks[blocks] {
            block.flags.are_live_after = are_needed_outside(source, block, &mut returns);
        }
    }
    // By function: one of its indirect jumps may lead to a block that needs them. A jump to another function has
    // to keep to the ABI, but its own labels may be in its cold part.
    let mut has_live_label = vec![false; graph.functions.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for at in (0..graph.blocks.len()).rev() {
            let block = graph.blocks[at];
            let next = [block.target, block.following.filter(|_| block.goes_on())];
            let mut is_needed =
                block.exit == Exit::IndirectJump && has_live_label[block.function as usize];
            for next in next.into_iter().flatten() {
                let next = &graph.blocks[next as usize];
                is_needed |= next.flags.are_live;
                let is_in_family = !block.leaves()
                    && [&block, next].iter().any(|end| graph.state_of(end).role == Role::Part);
                let ends = [block.function as usize, next.function as usize];
                if is_in_family && has_live_label[ends[0]] != has_live_label[ends[1]] {
                    (has_live_label[ends[0]], has_live_label[ends[1]], has_changed) =
                        (true, true, true);
                }
            }
            let flags = &mut graph.blocks[at].flags;
            flags.are_live_after |= is_needed;
            flags.are_live |= flags.are_live_after && !flags.are_all_overwritten();
            has_changed |= flags.are_live != block.flags.are_live;
            if flags.are_live && block.has_door && !block.is_comeback {
                has_changed |=
                    !std::mem::replace(&mut has_live_label[block.function as usize], true);
            }
        }
    }
    for state in graph.functions.iter_mut().filter(|state| state.role == Role::Called) {
        if graph.blocks[state.blocks.clone()].first().is_some_and(|entry| entry.flags.are_live) {
            state.role = Role::Uncounted(Refusal::TakesFlags);
        }
    }
}
