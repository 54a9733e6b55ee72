//! The direct calls that a program's `-pg` functions make of each other.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, Register,
};
use rustc_hash::FxHashMap;

use super::Image;
use crate::profile::ElfAddr;

/// A larger program would spend more on having its calls rewritten than a short run gains.
const MOST_TEXT: u64 = 4 << 20;

/// A function's code up to its return from mcount.
#[derive(Clone)]
pub struct Opening {
    /// All that comes before the call of mcount. It would do the same at any address.
    pub prologue: Range<u64>,
    pub resumes: ElfAddr,
}

pub struct DirectCall {
    /// The end of the five bytes of its instruction.
    pub returns_to: ElfAddr,
    pub callee: Opening,
}

fn is_movable(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_ip_rel_memory_operand()
        // Such padding is there for some tool to patch.
        && instruction.mnemonic() != Mnemonic::Nop
}

/// The calls in some code, but for those that it plainly expects to leave %r11 alone.
fn calls_that_free_r11(code: impl Iterator<Item = Instruction>) -> Vec<Instruction> {
    let (mut calls, mut settled, mut factory) = (Vec::new(), 0, InstructionInfoFactory::new());
    for instruction in code {
        let is_r11 = |register: Register| register.full_register() == Register::R11;
        let operands = (0..instruction.op_count()).map(|index| instruction.op_register(index));
        if operands.chain([instruction.memory_base(), instruction.memory_index()]).any(is_r11) {
            let mut used = factory.info(&instruction).used_registers().iter();
            if used.any(|it| is_r11(it.register()) && it.access() != OpAccess::Write) {
                calls.truncate(settled);
            }
            settled = calls.len();
        }
        match instruction.mnemonic() {
            Mnemonic::Call => calls.push(instruction),
            Mnemonic::Jmp | Mnemonic::Ret => settled = calls.len(),
            _ => {}
        }
    }
    calls
}

impl Image {
    /// Its code, if that is in one segment of a moderate size.
    pub fn text(&self) -> Option<Range<u64>> {
        let mut segments = self.segments.iter().filter(|segment| segment.executable);
        let text = segments.next()?.addresses.clone();
        (segments.next().is_none() && text.end - text.start <= MOST_TEXT).then_some(text)
    }

    /// In order of address. Only what a compiler has made is decoded, since other code may hold data.
    pub fn direct_calls(&self) -> &[DirectCall] {
        self.direct_calls.get_or_init(|| self.find_direct_calls().unwrap_or_default())
    }

    fn find_direct_calls(&self) -> Option<Vec<DirectCall>> {
        let text = self.text().filter(|_| self.instrumented)?;
        let bytes = self.read(text.clone());
        let (mut openings, mut calls, mut reached) = (FxHashMap::default(), Vec::new(), text.start);
        for Range { start, end } in self.cfi().functions() {
            let place = |address: u64| address.wrapping_sub(text.start) as usize;
            let Some(body) = bytes.get(place(start)..place(end)).filter(|_| start >= reached)
            else {
                continue;
            };
            reached = end;
            let code = || Decoder::with_ip(64, body, start, DecoderOptions::NONE).into_iter();
            let first_call = code().find(|it| it.mnemonic() == Mnemonic::Call);
            let Some(site) = first_call.filter(|call| self.is_call_of_counter(call)) else {
                continue;
            };
            let made = calls_that_free_r11(code());
            if made.first() == Some(&site)
                && code().take_while(|it| it.ip() < site.ip()).all(|it| is_movable(&it))
            {
                let resumes = ElfAddr(site.next_ip());
                openings.insert(start, Opening { prologue: start..site.ip(), resumes });
            }
            let direct = made.iter().filter(|it| it.code() == Code::Call_rel32_64 && it.len() == 5);
            calls.extend(direct.map(|it| (ElfAddr(it.next_ip()), it.near_branch_target())));
        }
        let with_callee = |(returns_to, target)| {
            Some(DirectCall { returns_to, callee: openings.get(&target)?.clone() })
        };
        Some(calls.into_iter().filter_map(with_callee).collect())
    }
}
