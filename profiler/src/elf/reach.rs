//! Whether a call can be the one that a function returns to.

use iced_x86::Instruction;
use memchr::{memchr2_iter, memmem};

use super::Image;
use crate::profile::ElfAddr;
use crate::x86::decode;

/// How many functions may go on to each other by jumps, between a call and its callee.
const MOST_JUMPS: usize = 3;
/// How many of a function's jumps are followed.
const MOST_BRANCHES: usize = 16;
const MOST_BYTES: u64 = 64 << 10;
const DIRECT_CALL_BYTES: u64 = 5;
const LEA: u8 = 0x8d;
const JUMP: u8 = 0xe9;

/// How a call leads to a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lead {
    Never,
    /// The code does not show where it goes.
    Unknown,
    Surely,
}

pub struct Callee<'a> {
    pub name: &'a str,
    /// `None` if it is in another file than the call.
    pub start: Option<ElfAddr>,
}

impl Image {
    pub fn lead_of_call(&self, return_address: ElfAddr, callee: &Callee) -> Lead {
        let ending_here = |length: u64| {
            let code = self.instructions(return_address.0.saturating_sub(length)..return_address.0);
            code.first().copied().filter(|it| it.len() as u64 == length)
        };
        let direct = ending_here(DIRECT_CALL_BYTES).filter(Instruction::is_call_near);
        let target = direct.map(|call| ElfAddr(call.near_branch_target()));
        if let Some(target) = target.filter(|&it| self.offset_of(it).is_some()) {
            return self.lead_of_function(target, callee, MOST_JUMPS);
        }
        let mut calls = (2..=7).filter_map(ending_here).filter(Instruction::is_call_near_indirect);
        match calls.any(|it| !(it.is_ip_rel_memory_operand() && self.is_call_of_counter(&it))) {
            true => Lead::Unknown,
            false => Lead::Never,
        }
    }

    fn lead_of_function(&self, address: ElfAddr, callee: &Callee, jumps: usize) -> Lead {
        let Some(function) = self.function_at(address) else { return Lead::Never };
        let (start, end) = (function.addresses.start, function.addresses.end);
        match (function.name.strip_suffix("@plt"), callee.start) {
            (Some(name), _) if name == callee.name => return Lead::Surely,
            (Some(_), None) => return Lead::Unknown,
            (Some(_), Some(_)) => return Lead::Never,
            (None, Some(own)) if (start..end).contains(&own.0) => return Lead::Surely,
            _ if jumps == 0 => return Lead::Never,
            _ => {}
        }
        let code = self.read(start..end.min(start.saturating_add(MOST_BYTES)));
        let (mut targets, mut lead) = (Vec::new(), Lead::Never);
        for it in decode(&code, start) {
            // With its frame still there, an indirect jump is a switch and not a tail call.
            let has_no_frame =
                || self.cfi().rule_at(ElfAddr(it.ip())).is_some_and(|it| it.has_no_frame());
            if it.is_jmp_near_indirect() && has_no_frame() {
                lead = Lead::Unknown;
            } else if it.is_jmp_short_or_near() || it.is_jcc_short_or_near() {
                targets.push(it.near_branch_target());
            }
        }
        targets.retain(|target| !(start..end).contains(target));
        targets.sort_unstable();
        targets.dedup();
        let targets = targets.into_iter().take(MOST_BRANCHES).map(ElfAddr);
        targets.map(|it| self.lead_of_function(it, callee, jumps - 1)).fold(lead, Lead::max)
    }

    /// Whether a call through a pointer or from another file may reach this function: its address is
    /// in the file's data or code, or it is jumped to, which another function may do in its stead.
    pub fn may_be_pointed_at(&self, ElfAddr(start): ElfAddr) -> bool {
        let is_in = |segment: &super::Segment, file: &[u8]| {
            let length = (segment.addresses.end - segment.addresses.start) as usize;
            let bytes = file.get(segment.offset.0 as usize..)?.get(..length)?;
            let is_to_it = |at: usize| {
                let operand = at + if bytes[at] == LEA { 2 } else { 1 };
                let distance = i32::from_le_bytes(*bytes.get(operand..)?.first_chunk()?);
                let next = segment.addresses.start + operand as u64 + 4;
                Some(next.wrapping_add_signed(distance.into()) == start)
            };
            let mut relative = memchr2_iter(LEA, JUMP, bytes).filter(|_| segment.executable);
            let is_whole = memmem::find(bytes, &(start as u32).to_le_bytes()).is_some();
            Some(is_whole || relative.any(|at| is_to_it(at) == Some(true)))
        };
        let search = |file: &[u8]| self.segments.iter().any(|it| is_in(it, file) != Some(false));
        self.with_bytes(search).unwrap_or(true)
    }
}
