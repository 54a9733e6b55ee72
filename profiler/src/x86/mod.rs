//! Machine code: decoding it, writing it and moving it. Nothing here knows of files or processes.

mod flags;
mod paths;
mod stack;
mod tables;
mod text;
mod writer;

pub use flags::{Fate, fate_of_flags};
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
pub use paths::{Exits, Resume, Text, exits, frame_bytes, never_returns};
pub use stack::Exit;
pub use tables::{Dispatch, Sum, dispatch, sum_at, table_targets};
pub use text::text;
pub use writer::{Link, Memory, Writer, relocate};

// These bytes are for patches, which change an instruction in place.

/// Where it is a uprobe, the kernel runs the instruction from its own copy, so the rest may change.
pub const BREAKPOINT: u8 = 0xcc;
pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
pub const SHORT_JUMP: u8 = 0xeb;
pub const RETURN: u8 = 0xc3;
/// `mov $operand, %eax`: as long as a call, and harmless whatever its operand.
pub const MOVE: u8 = 0xb8;
/// `addr32`, with which linkers too pad a call that they have made direct.
pub const IDLE_PREFIX: u8 = 0x67;
/// `jmp *0(%rip)`, which the target's address follows.
pub const FAR_JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The length of a jump or a call with a 32-bit distance.
pub const JUMP_BYTES: u64 = 5;

/// The instructions in these bytes, which begin at this address.
pub fn decode(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// Whether it would do the same at another address, once its distances are corrected.
pub fn is_movable(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch => instruction.is_jmp_short_or_near(),
        FlowControl::ConditionalBranch => instruction.is_jcc_short_or_near(),
        _ => instruction.code() == Code::Syscall,
    }
}

/// Whether its operands decide if it faults: it divides, or goes by a pointer other than the stack's.
pub fn may_fault(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Div | Mnemonic::Idiv => true,
        Mnemonic::Lea | Mnemonic::Nop => false,
        _ => {
            instruction.is_string_instruction()
                || instruction.memory_index() != Register::None
                || !matches!(
                    instruction.memory_base(),
                    Register::None | Register::RIP | Register::RSP
                )
        }
    }
}

/// Whether the next instruction can't be reached from this one.
pub fn ends_flow(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Return | FlowControl::IndirectBranch | FlowControl::UnconditionalBranch
    )
}

/// Whether assemblers and linkers fill the space between functions with it.
pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// What a register holds after these instructions, if they load it with a constant.
pub fn constant_in(mut register: Register, before: &[Instruction]) -> Option<u32> {
    const KEPT_BY_CALLS: [Register; 6] =
        [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
    for instruction in before.iter().rev() {
        if instruction.mnemonic() == Mnemonic::Call && !KEPT_BY_CALLS.contains(&register) {
            return None;
        }
        if instruction.op0_kind() != OpKind::Register
            || instruction.op0_register().full_register() != register
        {
            continue;
        }
        let is_copy = instruction.op1_kind() == OpKind::Register;
        match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => {}
            Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => {
                return Some(0);
            }
            Mnemonic::Mov if is_copy => register = instruction.op1_register().full_register(),
            Mnemonic::Mov => return instruction.try_immediate(1).ok().map(|number| number as u32),
            _ => return None,
        }
    }
    None
}

/// The operand by which an instruction that ends at `end` refers to `to`.
pub fn distance(end: u64, to: u64) -> Option<[u8; 4]> {
    i32::try_from(to.wrapping_sub(end) as i64).ok().map(i32::to_le_bytes)
}

pub fn near(opcode: u8, from: u64, to: u64) -> Option<Vec<u8>> {
    Some([&[opcode][..], &distance(from + 5, to)?].concat())
}
