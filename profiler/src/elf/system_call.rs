//! Finding a system call in one of glibc's wrappers, and making room in it for a branch.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Register,
};

use super::Image;
use crate::profile::ElfAddr;

/// glibc's wrappers are far shorter.
const MOST_BYTES: u64 = 4096;

/// A `mov $number, %eax`, the `syscall` that it is for, and whatever the compiler has put between.
pub struct SystemCall {
    pub start: ElfAddr,
    /// Those other instructions, as they must be to run at `start`. Seven bytes are free after them.
    pub between: Vec<u8>,
}

/// Whether the instruction does the same before the load of `%eax`, under the same unwind rule.
fn can_move_up(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let mut registers = factory.info(instruction).used_registers().iter();
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_stack_instruction()
        && instruction.op0_register() != Register::RSP
        && registers.all(|used| used.register().full_register() != Register::RAX)
}

fn find(bytes: &[u8], address: u64, number: i64) -> Option<SystemCall> {
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let mut code = Vec::new();
    while decoder.can_decode() {
        let instruction = decoder.decode();
        code.push((instruction, decoder.get_constant_offsets(&instruction)));
    }
    let loads_number = |it: &Instruction| {
        it.code() == Code::Mov_r32_imm32
            && it.op0_register() == Register::EAX
            && i64::from(it.immediate32()) == number
    };
    let [(load, _), rest @ ..] = &code[code.iter().position(|(it, _)| loads_number(it))?..] else {
        return None;
    };
    let (moved, rest) = rest.split_at(rest.iter().position(|(it, _)| !can_move_up(it))?);
    let call = Some(rest[0].0).filter(|it| it.code() == Code::Syscall)?;
    if code.iter().any(|(it, _)| (load.next_ip()..=call.ip()).contains(&it.near_branch_target())) {
        return None;
    }
    let mut between = Vec::new();
    for (instruction, offsets) in moved {
        let field = between.len() + offsets.displacement_offset();
        between.extend(&bytes[(instruction.ip() - address) as usize..][..instruction.len()]);
        if instruction.is_ip_rel_memory_operand() {
            let field = between[field..].first_chunk_mut()?;
            *field = i32::from_le_bytes(*field).checked_add(load.len() as i32)?.to_le_bytes();
        }
    }
    Some(SystemCall { start: ElfAddr(load.ip()), between })
}

impl Image {
    pub fn system_call(&self, function: Range<u64>, number: i64) -> Option<SystemCall> {
        let end = function.end.min(function.start.saturating_add(MOST_BYTES));
        find(&self.read(function.start..end), function.start, number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: &[u8] = &[0xb8, 0x42, 0x01, 0, 0];
    const SYSCALL: &[u8] = &[0x0f, 0x05];

    fn execveat(parts: &[&[u8]]) -> Option<(u64, Vec<u8>)> {
        find(&parts.concat(), 0x1000, 0x142).map(|call| (call.start.0, call.between))
    }

    #[test]
    fn a_load_straight_before_its_call_has_nothing_to_move() {
        assert_eq!(execveat(&[&[0x90], LOAD, SYSCALL]), Some((0x1001, vec![])));
    }

    #[test]
    fn a_moved_instruction_keeps_the_address_that_it_refers_to() {
        let lea_rsi = |distance| [0x48, 0x8d, 0x35, distance, 0, 0, 0];
        let move_r10 = [0x49, 0x89, 0xca];
        let moved = [&move_r10[..], &lea_rsi(0x25)].concat();
        assert_eq!(execveat(&[LOAD, &move_r10, &lea_rsi(0x20), SYSCALL]), Some((0x1000, moved)));
    }

    #[test]
    fn code_that_would_change_its_meaning_is_left_alone() {
        let (reads_eax, pushes, jumps_to_call) = ([0x89, 0xc7], [0x53], [0xeb, 0xfc]);
        assert_eq!(execveat(&[LOAD, &reads_eax, SYSCALL]), None);
        assert_eq!(execveat(&[LOAD, &pushes, SYSCALL]), None);
        assert_eq!(execveat(&[LOAD, SYSCALL, &jumps_to_call]), None);
        assert_eq!(execveat(&[LOAD]), None);
    }
}
