//! Whether a call can be the one that a function returns to.

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::Image;
use crate::profile::ElfAddr;

/// How many functions may go on to each other by jumps, between a call and its callee.
const MOST_JUMPS: usize = 3;
const MOST_BYTES: u64 = 64 << 10;
const DIRECT_CALL_BYTES: u64 = 5;

impl Image {
    /// `callee` is the function's start, or `None` if it is in another file.
    pub fn call_can_lead(&self, return_address: ElfAddr, callee: Option<ElfAddr>) -> bool {
        let ending_here = |length: u64| {
            let code = self.instructions(return_address.0.saturating_sub(length)..return_address.0);
            code.first().copied().filter(|it| it.len() as u64 == length)
        };
        let direct = ending_here(DIRECT_CALL_BYTES).filter(Instruction::is_call_near);
        if let Some(call) =
            direct.filter(|it| self.offset_of(ElfAddr(it.near_branch_target())).is_some())
        {
            return self.goes_on_to(call.near_branch_target(), callee, MOST_JUMPS);
        }
        let mut calls = (2..=7).filter_map(ending_here).filter(Instruction::is_call_near_indirect);
        calls.any(|call| !(call.is_ip_rel_memory_operand() && self.is_call_of_counter(&call)))
    }

    fn goes_on_to(&self, address: u64, callee: Option<ElfAddr>, jumps: usize) -> bool {
        let Some(function) = self.function_at(ElfAddr(address)) else { return false };
        if callee.is_some_and(|callee| function.addresses.contains(&callee.0)) {
            return true;
        }
        if let Some(name) = function.name.strip_suffix("@plt") {
            return callee
                .is_none_or(|it| self.function_at(it).is_some_and(|it| &*it.name == name));
        }
        let Some(jumps) = jumps.checked_sub(1) else { return false };
        let (start, end) = (function.addresses.start, function.addresses.end);
        let code = self.read(start..end.min(start.saturating_add(MOST_BYTES)));
        let mut targets = Vec::new();
        for it in Decoder::with_ip(64, &code, start, DecoderOptions::NONE) {
            // With its frame still there, an indirect jump is a switch and not a tail call.
            let has_no_frame =
                || self.cfi().rule_at(ElfAddr(it.ip())).is_some_and(|it| it.has_no_frame());
            if it.is_jmp_near_indirect() && has_no_frame() {
                return true;
            }
            if it.is_jmp_short_or_near() || it.is_jcc_short_or_near() {
                targets.push(it.near_branch_target());
            }
        }
        targets.retain(|target| !function.addresses.contains(target));
        targets.sort_unstable();
        targets.dedup();
        targets.into_iter().take(16).any(|target| self.goes_on_to(target, callee, jumps))
    }
}
