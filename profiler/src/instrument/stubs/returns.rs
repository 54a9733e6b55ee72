//! Finding the instructions at which the calls of a function end.
//!
//! A call ends at a `ret` of the function, or of one that it jumps to. Where it may jump to code that is not
//! known, as through the PLT, the end is seen in its callers instead, at the instruction after the call.

use gimli::{CfaRule, X86_64};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use indexmap::IndexSet;

use super::survey::{Survey, Text, Way};
use crate::elf::Image;
use crate::profile::ElfAddr;
use crate::sys::bpf::abi::{AT_OTHER_RETURN, AT_RETURN, PAST_RETURN};

/// No more functions than this are followed from one, by their jumps.
const MOST_FUNCTIONS: usize = 64;

pub struct Returns {
    /// The address of each `ret`, and whether only this function's calls end there.
    pub exits: Vec<(u64, bool)>,
    /// No call can end anywhere else.
    pub is_whole: bool,
}

/// Whether the stack may hold nothing of the function's here, as at a tail call.
pub fn may_be_unwound(text: Text, address: u64) -> bool {
    let bare = CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 };
    text.image.cfi().rule_at(ElfAddr(address)).is_none_or(|rule| rule.frame == bare)
}

/// `function` is an index among the survey's.
pub fn exits(text: Text, survey: &Survey, function: usize) -> Returns {
    let (mut reached, mut next) = (IndexSet::<usize>::from([function]), 0);
    let (mut returns, own_slots) =
        (Returns { exits: Vec::new(), is_whole: true }, text.image.own_slots());
    let mut own_parts = Vec::new();
    while let Some(&index) = reached.get_index(next).filter(|_| next < MOST_FUNCTIONS) {
        let function = &survey.functions[index];
        let is_own = next == 0 || own_parts.contains(&index);
        next += 1;
        if survey.may_hold_data(function) {
            returns.is_whole = false;
            continue;
        }
        returns.is_whole &= !function.falls_through;
        for it in text.decoder(function.addresses.clone()) {
            match it.flow_control() {
                FlowControl::Return if it.code() == Code::Retnq => {
                    returns.exits.push((it.ip(), is_own))
                }
                FlowControl::Return => returns.is_whole = false,
                FlowControl::IndirectBranch => returns.is_whole &= !may_be_unwound(text, it.ip()),
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    let target = survey.index_at(it.near_branch_target());
                    returns.is_whole &= target.is_some();
                    // Through the PLT, a library usually reaches its own function.
                    let linked = || {
                        let linked =
                            survey.linked.iter().find(|at| u64::from(at.end) == it.next_ip())?;
                        survey.index_at(*own_slots.get(&linked.slot.into())?)
                    };
                    let is_part = |&at: &usize| {
                        is_own && at != index && survey.is_part(text.image, &survey.functions[at])
                    };
                    own_parts.extend(target.filter(is_part));
                    reached.extend(target.or_else(linked));
                }
                _ => {}
            }
        }
    }
    returns.is_whole &= next == reached.len();
    returns
}

/// The addresses in this file that the function's calls may return to. With `by_pointer`, that includes those
/// after every indirect call, if anything has its address.
pub fn return_sites(text: Text, survey: &Survey, function: usize, by_pointer: bool) -> Vec<u64> {
    let (mut reached, mut next) = (IndexSet::<usize>::from([function]), 0);
    let (mut sites, mut has_pointer, own_slots) = (Vec::new(), false, text.image.own_slots());
    while let Some(&index) = reached.get_index(next).filter(|_| next < MOST_FUNCTIONS) {
        let start = survey.functions[index].addresses.start;
        next += 1;
        let direct = survey.landings(start..start + 1).iter().map(|it| (it.from, it.way));
        let linked =
            survey.linked.iter().filter(|it| own_slots.get(&it.slot.into()) == Some(&start));
        let linked = linked.map(|it| {
            (
                it.end,
                if text.image.follows_call(ElfAddr(it.end.into())) { Way::Call } else { Way::Jump },
            )
        });
        for (end, way) in direct.chain(linked) {
            match way {
                Way::Call => sites.push(end.into()),
                Way::Jump | Way::Branch => {
                    reached.extend(survey.index_at(u64::from(end).wrapping_sub(1)))
                }
                Way::Address | Way::Word => has_pointer = true,
                Way::Table | Way::Read => {}
            }
        }
    }
    if by_pointer && has_pointer {
        let is_by_pointer = |it: &Instruction| {
            it.flow_control() == FlowControl::IndirectCall && !text.image.is_call_of_counter(it)
        };
        let code = survey.functions.iter().flat_map(|it| text.decoder(it.addresses.clone()));
        sites.extend(code.filter(is_by_pointer).map(|it| it.next_ip()));
    }
    // A call that does not return may be the last of its function.
    sites.retain(|&site| {
        survey
            .function_at(site - 1)
            .is_some_and(|it| site < it.addresses.end && !survey.may_hold_data(it))
    });
    sites.sort_unstable();
    sites.dedup();
    sites
}

/// An instruction at which a call may end.
pub struct End {
    pub address: u64,
    /// The kind of its probe.
    pub kind: u8,
    pub is_call: bool,
}

/// For each function that begins at one of these addresses, the places for its probes. Those are too slow
/// to follow every indirect call.
pub fn ends_of_calls(image: &Image, starts: &[u64]) -> Vec<Vec<End>> {
    let find = |file: &[u8]| {
        let text = Text::of(image, file).ok()?;
        let survey = Survey::of(text);
        let ends = |&start: &u64| {
            let Some(index) = survey.index_at(start) else { return Vec::new() };
            let Returns { exits, is_whole } = exits(text, &survey, index);
            let sites =
                if is_whole { Vec::new() } else { return_sites(text, &survey, index, false) };
            let past = sites.into_iter().filter_map(|address| {
                let it = text.decoder(address..address + 15).decode();
                // The kernel refuses to probe these.
                let is_refused = matches!(
                    it.mnemonic(),
                    Mnemonic::Endbr64 | Mnemonic::Int3 | Mnemonic::Hlt | Mnemonic::Ud2
                ) || it.has_lock_prefix()
                    || it.has_segment_prefix()
                        && !matches!(it.segment_prefix(), Register::FS | Register::GS)
                    || it.encoding() != iced_x86::EncodingKind::Legacy;
                let is_call = it.mnemonic() == Mnemonic::Call;
                (!is_refused).then_some(End { address, kind: PAST_RETURN, is_call })
            });
            let at = exits.into_iter().map(|(address, is_own)| End {
                address,
                kind: if is_own { AT_RETURN } else { AT_OTHER_RETURN },
                is_call: false,
            });
            at.chain(past).collect()
        };
        Some(starts.iter().map(ends).collect())
    };
    image.with_bytes(find).flatten().unwrap_or_else(|| starts.iter().map(|_| Vec::new()).collect())
}
