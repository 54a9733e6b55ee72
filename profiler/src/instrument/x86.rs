//! The few instructions that arcprof writes.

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

/// The operand by which an instruction that ends at `end` refers to `to`.
pub fn distance(end: u64, to: u64) -> Option<[u8; 4]> {
    i32::try_from(to.wrapping_sub(end) as i64).ok().map(i32::to_le_bytes)
}

pub fn near(opcode: u8, from: u64, to: u64) -> Option<Vec<u8>> {
    Some([&[opcode][..], &distance(from + 5, to)?].concat())
}
