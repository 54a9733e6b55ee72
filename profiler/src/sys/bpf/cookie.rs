//! Building a probe's cookie into its program.

use anyhow::{Context, Result, ensure};
use aya_obj::generated::{BPF_CALL, BPF_DW, BPF_JMP, BPF_LD, bpf_func_id, bpf_insn};

use super::abi::Cookie;

const CLASS: u32 = 7;
const BPF_JMP32: u32 = 6;

impl Cookie {
    pub(super) fn bits(self) -> u64 {
        // SAFETY: it is `repr(C)`, of integers, with no padding.
        unsafe { std::mem::transmute(self) }
    }

    /// The program, with this in place of its call of `bpf_get_attach_cookie`.
    pub(super) fn built_into(self, code: &[bpf_insn]) -> Result<Vec<bpf_insn>> {
        let is_jump = |instruction: &bpf_insn| {
            matches!(u32::from(instruction.code) & CLASS, BPF_JMP | BPF_JMP32)
        };
        let at = code.iter().position(is_jump).context("it has no jump")?;
        // The constant takes two instructions, so no jump may lead across it.
        ensure!(
            u32::from(code[at].code) == BPF_JMP | BPF_CALL
                && code[at].imm == bpf_func_id::BPF_FUNC_get_attach_cookie as i32,
            "it does not ask for its cookie first"
        );
        // A call's result and this load both go to register 0.
        let half =
            |opcode: u32, bits: u64| bpf_insn { code: opcode as u8, imm: bits as i32, ..code[at] };
        let load = [half(BPF_LD | BPF_DW, self.bits()), half(0, self.bits() >> 32)];
        Ok([&code[..at], &load, &code[at + 1..]].concat())
    }
}
