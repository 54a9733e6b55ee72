//! Finding a function's frame where its frame pointer is not known.

use iced_x86::{Code, FlowControl, Mnemonic, Register};

use super::Image;
use crate::profile::ElfAddr;
use crate::x86::decode;

impl Image {
    /// How far below its frame pointer the prologue of the function at this address leaves the stack pointer.
    pub fn frame_bytes(&self, address: ElfAddr) -> Option<u64> {
        let function = self.cfi().function_at(address.0)?.addresses;
        let mut bytes = None;
        for it in self.instructions(function) {
            let operands = (it.mnemonic(), it.op0_register(), it.op1_register());
            bytes = match (it.code(), operands) {
                _ if it.flow_control() != FlowControl::Next && bytes.is_some() => break,
                (_, (Mnemonic::Mov, Register::RBP, Register::RSP)) => Some(0),
                (Code::Push_r64, _) => bytes.map(|bytes| bytes + 8),
                (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, (_, Register::RSP, _)) => {
                    bytes.map(|bytes| it.immediate(1).wrapping_add(bytes))
                }
                (Code::Add_rm64_imm8, (_, Register::RSP, _)) => {
                    bytes.map(|bytes: u64| bytes.wrapping_sub(it.immediate(1)))
                }
                _ => bytes,
            };
        }
        bytes.filter(|&bytes| bytes < 1 << 32)
    }

    /// Whether this could be a return address.
    pub fn follows_call(&self, ElfAddr(address): ElfAddr) -> bool {
        let before = self.read(address.saturating_sub(7)..address);
        (0..before.len()).any(|skipped| {
            let it = decode(&before[skipped..], 0).decode();
            it.mnemonic() == Mnemonic::Call && skipped + it.len() == before.len()
        })
    }
}
