//! The places in glibc's mcount at which an engine takes its calls.
//!
//! mcount and `__fentry__` save the registers, and call one inner function with the caller in `%rdi`
//! and the callee in `%rsi`.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register};

use super::{Glibc, Image};
use crate::profile::ElfAddr;

fn keeps_arguments(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_registers().iter().all(|used| {
        used.access() == OpAccess::Read
            || ![Register::RDI, Register::RSI].contains(&used.register().full_register())
    })
}

impl Image {
    /// Where it has glibc's mcount and `__fentry__`.
    pub(super) fn counters(&self) -> impl Iterator<Item = Range<u64>> {
        [Glibc::Mcount, Glibc::Fentry].into_iter().filter_map(|counter| self.runtime(counter))
    }

    /// The call of the inner function, in each of the two that the file has.
    pub fn inner_calls(&self) -> impl Iterator<Item = Option<Instruction>> {
        self.counters()
            .map(|counter| self.instructions(counter).into_iter().find(Instruction::is_call_near))
    }

    /// The inner function's first branch. The kernel emulates that, where it would single-step most
    /// instructions at 15 times the cost. It emulates a call too, but breaks a shadow stack by it.
    pub fn mcount_probe(&self) -> Option<ElfAddr> {
        let mut targets = self.inner_calls().map(|call| Some(call?.near_branch_target()));
        let inner = targets.next()?.filter(|&first| targets.all(|other| other == Some(first)))?;
        let mut code = self.instructions(inner..u64::MAX).into_iter();
        let end = code.find(|instruction| {
            instruction.flow_control() != FlowControl::Next || !keeps_arguments(instruction)
        })?;
        end.is_jcc_short_or_near().then(|| ElfAddr(end.ip()))
    }
}
