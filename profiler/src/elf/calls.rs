//! The calls in a program's `-pg` functions that could be sent to its stubs.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use super::{Image, Linking};
use crate::profile::ElfAddr;

/// A larger program would spend more on having its calls rewritten than a short run gains.
const MOST_TEXT: u64 = 4 << 20;
const MOST_FUNCTIONS: usize = 1 << 15;
/// What a stub has room for.
pub const LONGEST_PROLOGUE: usize = 26;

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

/// Each in order of address.
#[derive(Default)]
pub struct Calls {
    pub direct: Vec<DirectCall>,
    /// The instructions that call mcount: five bytes by the PLT, or six by the GOT.
    pub of_mcount: Vec<Range<u64>>,
}

fn is_movable(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_ip_rel_memory_operand()
        // Such padding is there for some tool to patch.
        && instruction.mnemonic() != Mnemonic::Nop
}

/// If the recorder is killed, a write can stop between two pages.
fn is_divertible(call: &Instruction) -> bool {
    matches!((call.code(), call.len()), (Code::Call_rel32_64, 5) | (Code::Call_rm64, 6))
        && call.ip() / 4096 == (call.next_ip() - 1) / 4096
}

impl Image {
    pub fn may_have_stubs(&self) -> bool {
        self.instrumented && self.linking == Linking::Glibc
    }

    /// Its code, if that is in one segment of a moderate size.
    pub fn text(&self) -> Option<Range<u64>> {
        let mut segments = self.segments.iter().filter(|segment| segment.executable);
        let text = segments.next()?.addresses.clone();
        (segments.next().is_none() && text.end - text.start <= MOST_TEXT).then_some(text)
    }

    /// A function without `-pg` may be handwritten and hold data, so it has none.
    pub fn calls(&self) -> &Calls {
        self.calls.get_or_init(|| self.find_calls().unwrap_or_default())
    }

    fn find_calls(&self) -> Option<Calls> {
        let is_small = || self.cfi().functions().count() <= MOST_FUNCTIONS;
        let text = self.text().filter(|_| self.may_have_stubs() && is_small())?;
        let bytes = self.read(text.clone());
        let (mut openings, mut calls, mut reached) = (FxHashMap::default(), Vec::new(), text.start);
        let mut of_mcount = Vec::new();
        for Range { start, end } in self.cfi().functions() {
            let place = |address: u64| address.wrapping_sub(text.start) as usize;
            let Some(body) = bytes.get(place(start)..place(end)).filter(|_| start >= reached)
            else {
                continue;
            };
            reached = end;
            let mut code = Decoder::with_ip(64, body, start, DecoderOptions::NONE).into_iter();
            let mut can_move = true;
            let first_call = code.find(|it| {
                let is_call = it.mnemonic() == Mnemonic::Call;
                can_move &= is_call || is_movable(it);
                is_call
            });
            let Some(site) = first_call.filter(|call| self.is_call_of_counter(call)) else {
                continue;
            };
            if can_move && site.ip() - start <= LONGEST_PROLOGUE as u64 {
                let resumes = ElfAddr(site.next_ip());
                openings.insert(start, Opening { prologue: start..site.ip(), resumes });
            }
            if is_divertible(&site) && !self.uses_fentry {
                of_mcount.push(site.ip()..site.next_ip());
            }
            let direct = code.filter(|it| it.is_call_near() && is_divertible(it));
            calls.extend(direct.map(|it| (ElfAddr(it.next_ip()), it.near_branch_target())));
        }
        let with_callee = |(returns_to, target)| {
            Some(DirectCall { returns_to, callee: openings.get(&target)?.clone() })
        };
        Some(Calls { direct: calls.into_iter().filter_map(with_callee).collect(), of_mcount })
    }
}
