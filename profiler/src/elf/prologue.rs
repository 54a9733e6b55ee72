//! Where a function calls mcount, and the cheapest place at which a uprobe sees that call.

use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::{Image, Symbol};
use crate::profile::ElfAddr;
use crate::x86::decode;

/// Where the return address is, at some instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Return {
    /// This many bytes above the stack pointer.
    OnStack(u8),
    /// Just above the saved frame pointer.
    InFrame,
}

/// An instruction that runs once for each call of a function.
pub struct EntryProbe {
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

impl Return {
    /// At the call of mcount or `__fentry__` that follows these instructions.
    pub fn at_counter(before: &[Instruction]) -> Return {
        let saves = |register| before.iter().any(|instruction| pushes(instruction, register));
        // A nested function saves %r10 around `__fentry__`.
        if saves(Register::RBP) {
            Return::InFrame
        } else {
            Return::OnStack(8 * u8::from(saves(Register::R10)))
        }
    }
}

impl Image {
    pub fn is_call_of_counter(&self, call: &Instruction) -> bool {
        let target = if call.is_ip_rel_memory_operand() {
            call.ip_rel_memory_address()
        } else {
            call.near_branch_target()
        };
        self.symbols().counter_targets.contains(&target)
    }

    /// A function's first instructions, and which of them calls mcount.
    fn prologue(&self, function: Range<u64>) -> Option<(Vec<Instruction>, usize)> {
        self.find_counter_call(self.instrumented.then(|| self.instructions(function))?)
    }

    /// These instructions up to the one after their first call, and the index of that call, if it is of mcount.
    pub fn find_counter_call(
        &self,
        function: impl IntoIterator<Item = Instruction>,
    ) -> Option<(Vec<Instruction>, usize)> {
        let (mut rest, mut code) = (function.into_iter(), Vec::new());
        loop {
            let instruction = rest.next()?;
            code.push(instruction);
            if instruction.mnemonic() == Mnemonic::Call {
                let index = code.len() - 1;
                code.extend(rest.next());
                return self.is_call_of_counter(&instruction).then_some((code, index));
            }
        }
    }

    pub fn calls_counter(&self, function: Range<u64>) -> bool {
        self.prologue(function).is_some()
    }

    /// For a function that does not call mcount. It has none if its first instruction may run twice in a call.
    pub fn plain_entry(&self, function: &Symbol) -> Option<EntryProbe> {
        const MOST_BYTES: u64 = 16 << 20;
        let Range { start, end } = function.addresses;
        if function.is_part()
            || self.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry())
        {
            return None;
        }
        let bytes = self.read(start..end.min(start.saturating_add(MOST_BYTES)));
        let code = Vec::from_iter(decode(&bytes, start));
        let loops_to = |target: &Instruction| {
            code.iter().any(|jump| !jump.is_call_near() && jump.near_branch_target() == target.ip())
        };
        // The kernel refuses to probe `endbr64`.
        let first = code
            .iter()
            .find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)
            .filter(|instruction| !loops_to(instruction) && !loops_to(&code[0]))?;
        let (probe, is_call) = (ElfAddr(first.ip()), first.mnemonic() == Mnemonic::Call);
        Some(EntryProbe {
            probe,
            is_call,
            caller: Return::OnStack(0),
            callee: ElfAddr(first.ip() + 1),
        })
    }

    /// The kernel emulates a direct call or the push of a register. It single-steps anything else,
    /// at 15 times the cost. A push is better, since a probed call can break a shadow stack.
    pub fn entry(&self, function: Range<u64>) -> Option<EntryProbe> {
        let (code, index) = self.prologue(function)?;
        let (before, call) = (&code[..index], &code[index]);
        let saves_frame = before.iter().find(|instruction| pushes(instruction, Register::RBP));
        let at_call = Return::at_counter(before);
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
        Some(EntryProbe { probe: ElfAddr(probe), is_call, caller, callee: ElfAddr(call.next_ip()) })
    }
}
