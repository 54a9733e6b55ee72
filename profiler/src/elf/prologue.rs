//! Where a function calls mcount, and the cheapest place at which a uprobe sees that call.

use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::Image;
use crate::profile::ElfAddr;

/// Where the return address is, at some instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Return {
    /// This many bytes above the stack pointer.
    OnStack(u8),
    /// Just above the saved frame pointer.
    InFrame,
}

/// An instruction that runs once for each call of a function.
pub struct Entry {
    pub probe: ElfAddr,
    /// That instruction is the call of mcount itself.
    pub is_call: bool,
    pub caller: Return,
    /// The return address of the call of mcount, which is what every engine knows the callee by.
    pub callee: ElfAddr,
}

fn pushes(instruction: &Instruction, register: Register) -> bool {
    instruction.code() == Code::Push_r64 && instruction.op0_register() == register
}

impl Image {
    pub(super) fn is_call_of_counter(&self, call: &Instruction) -> bool {
        self.symbols().counter_targets.contains(&match call.is_ip_rel_memory_operand() {
            true => call.ip_rel_memory_address(),
            false => call.near_branch_target(),
        })
    }

    /// A function's first instructions, and which of them calls mcount.
    fn prologue(&self, function: Range<u64>) -> Option<(Vec<Instruction>, usize)> {
        let code = self.instrumented.then(|| self.instructions(function))?;
        let call = code.iter().position(|instruction| instruction.mnemonic() == Mnemonic::Call)?;
        self.is_call_of_counter(&code[call]).then_some((code, call))
    }

    pub fn calls_counter(&self, function: Range<u64>) -> bool {
        self.prologue(function).is_some()
    }

    /// The kernel emulates a direct call or the push of a register. It single-steps anything else,
    /// at 15 times the cost. A push is better, since a probed call can break a shadow stack.
    pub fn entry(&self, function: Range<u64>) -> Option<Entry> {
        let (code, index) = self.prologue(function)?;
        let (before, call) = (&code[..index], &code[index]);
        let saves_frame = before.iter().find(|it| pushes(it, Register::RBP));
        let at_call = match saves_frame {
            Some(_) => Return::InFrame,
            // This is __fentry__, around which a nested function saves %r10.
            None => {
                Return::OnStack(8 * u8::from(before.iter().any(|it| pushes(it, Register::R10))))
            }
        };
        // A function that realigns its stack has copied the return address before this push.
        let push = saves_frame.or_else(|| {
            let next = code.get(index + 1).filter(|next| next.code() == Code::Push_r64);
            next.filter(|_| at_call == Return::OnStack(0))
        });
        let (probe, caller) = match push {
            Some(push) => (push.ip(), Return::OnStack(0)),
            None => (call.ip(), at_call),
        };
        let is_call = push.is_none();
        Some(Entry { probe: ElfAddr(probe), is_call, caller, callee: ElfAddr(call.next_ip()) })
    }
}
