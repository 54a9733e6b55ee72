//! Finding the instructions at which the calls of a function end.
//!
//! A call ends at a `ret` of the function, or of one that it jumps to. Where it may jump to code that is not
//! known, as through the PLT, the end is seen in its callers instead, at the instruction after the call.

use iced_x86::{Code, EncodingKind, FlowControl, Instruction, Mnemonic, Register};
use indexmap::IndexSet;

use super::survey::{Survey, Text, Way};
use crate::elf::{Image, Linking};
use crate::profile::ElfAddr;
use crate::sys::bpf::abi::{AT_OTHER_RETURN, AT_RETURN, PAST_RETURN};
use crate::x86::Fate;

/// No more functions than this are followed from one, by their jumps.
const MOST_FUNCTIONS: usize = 64;

/// A `ret`.
pub struct Exit {
    pub address: u64,
    /// Only this function's calls end there.
    pub is_own: bool,
}

pub struct Returns {
    pub exits: Vec<Exit>,
    /// No call can end anywhere else.
    pub is_whole: bool,
}

/// Which calls to look for. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Calls {
    /// The direct calls of the function itself.
    Own,
    /// Those of the functions that jump to it.
    Direct,
    /// Those through the PLT.
    Linked,
    /// Every indirect call, if anything has its address.
    Any,
}

/// Whether the stack may hold nothing of the function's here, as at a tail call.
pub fn may_be_unwound(text: Text, address: u64) -> bool {
    text.image.cfi().rule_at(ElfAddr(address)).is_none_or(|rule| rule.has_no_frame())
}

/// Whether a caller reads the flags that the function returns with. `function` is an index among the survey's.
pub fn returns_flags(text: Text, survey: &Survey, function: usize) -> bool {
    let sites = return_sites(text, survey, function, Calls::Direct);
    sites.into_iter().any(|site| text.fate_of_flags(site) == Fate::Read)
}

/// Whether a call may be abandoned with no escape that the agent hears of. Its call site may then call another
/// function at the same depth, so an end is trusted only where that can't be: at a `ret` of the timed function's
/// own, or after a direct call of it.
fn may_abandon_calls(text: Text, survey: &Survey) -> bool {
    // glibc's own ways to leave a call are escapes.
    !is_glibc(text) && (text.has(b"jump_fcontext\0") || survey.switches_stacks(text))
}

fn is_glibc(text: Text) -> bool {
    text.image.has_runtime() && text.image.linking != Linking::Static
}

/// Whether a file's code may go from one stack to another, by itself or with glibc's help.
pub fn has_coroutines(text: Text, survey: &Survey) -> bool {
    may_abandon_calls(text, survey)
        || !is_glibc(text) && (text.has(b"swapcontext\0") || text.has(b"setcontext\0"))
}

fn exits(text: Text, survey: &Survey, function: usize, only_own: bool) -> Returns {
    let (mut reached, mut next) = (IndexSet::<usize>::from([function]), 0);
    let mut returns = Returns { exits: Vec::new(), is_whole: true };
    let mut own_parts = vec![function];
    while let Some(&index) = reached.get_index(next).filter(|_| next < MOST_FUNCTIONS) {
        let (function, is_own) = (&survey.functions[index], own_parts.contains(&index));
        next += 1;
        // Stopping a timer changes the flags.
        if !function.may_be_patched() || returns_flags(text, survey, index) || only_own && !is_own {
            returns.is_whole = false;
            continue;
        }
        returns.is_whole &= !function.falls_through;
        for instruction in text.decoder(function.addresses.clone()) {
            let address = instruction.ip();
            match instruction.flow_control() {
                FlowControl::Return if instruction.code() == Code::Retnq => {
                    returns.exits.push(Exit { address, is_own });
                }
                FlowControl::Return => returns.is_whole = false,
                FlowControl::IndirectBranch => returns.is_whole &= !may_be_unwound(text, address),
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    let Some(target) = survey.index_at(instruction.near_branch_target()) else {
                        returns.is_whole = false;
                        // Through the PLT, a library usually reaches its own function.
                        reached.extend(survey.linked_function(instruction.next_ip()));
                        continue;
                    };
                    let is_new = reached.insert(target);
                    if is_new && is_own && survey.is_part(text.image, &survey.functions[target]) {
                        own_parts.push(target);
                    }
                }
                _ => {}
            }
        }
    }
    returns.is_whole &= next == reached.len();
    returns
}

/// The addresses in this file that the function may return to from these calls.
fn return_sites(text: Text, survey: &Survey, function: usize, calls: Calls) -> Vec<u64> {
    let (mut reached, mut next) = (IndexSet::<usize>::from([function]), 0);
    let (mut sites, mut has_pointer) = (Vec::new(), false);
    let most = if calls == Calls::Own { 1 } else { MOST_FUNCTIONS };
    while let Some(&index) = reached.get_index(next).filter(|_| next < most) {
        let start = survey.functions[index].addresses.start;
        next += 1;
        let mut add = |end: u32, way| match way {
            Way::Call => sites.push(end.into()),
            Way::Jump | Way::Branch => {
                reached.extend(survey.index_at(u64::from(end).wrapping_sub(1)));
            }
            Way::Address | Way::Word => has_pointer = true,
            Way::Table | Way::Read => {}
        };
        for landing in survey.landings(start..start + 1) {
            add(landing.from, landing.way);
        }
        for linked in if calls >= Calls::Linked { &survey.linked[..] } else { &[] } {
            if survey.own_slots.get(&linked.slot.into()) == Some(&start) {
                let is_call = text.image.follows_call(ElfAddr(linked.end.into()));
                add(linked.end, if is_call { Way::Call } else { Way::Jump });
            }
        }
    }
    if calls == Calls::Any && has_pointer {
        for function in &survey.functions {
            for call in text.decoder(function.addresses.clone()) {
                if call.flow_control() == FlowControl::IndirectCall
                    && !text.image.is_call_of_counter(&call)
                {
                    sites.push(call.next_ip());
                }
            }
        }
    }
    // A call that does not return may be the last of its function.
    sites.retain(|&site| {
        let caller = survey.function_at(site - 1);
        caller.is_some_and(|caller| site < caller.addresses.end && !caller.may_hold_data)
    });
    sites.sort_unstable();
    sites.dedup();
    sites
}

/// Finds where the calls of a file's timed functions can be trusted to end.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    text: Text<'a>,
    survey: &'a Survey,
    may_abandon_calls: bool,
}

impl<'a> Ends<'a> {
    pub fn new(text: Text<'a>, survey: &'a Survey) -> Ends<'a> {
        Ends { text, survey, may_abandon_calls: may_abandon_calls(text, survey) }
    }

    pub fn exits(self, function: usize) -> Returns {
        exits(self.text, self.survey, function, self.may_abandon_calls)
    }

    pub fn return_sites(self, function: usize, calls: Calls) -> Vec<u64> {
        let calls = if self.may_abandon_calls { Calls::Own } else { calls };
        return_sites(self.text, self.survey, function, calls)
    }
}

/// An instruction at which a call may end.
pub struct End {
    pub address: u64,
    /// The kind of its probe.
    pub kind: u8,
    pub is_call: bool,
}

/// The kernel refuses to probe some instructions.
fn can_be_probed(instruction: &Instruction) -> bool {
    use Mnemonic::{Endbr64, Hlt, Int3, Ud2};
    !matches!(instruction.mnemonic(), Endbr64 | Int3 | Hlt | Ud2)
        && !instruction.has_lock_prefix()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && instruction.encoding() == EncodingKind::Legacy
}

/// Probes are too slow to follow every indirect call.
fn places_for_probes(ends: Ends, function: usize) -> Vec<End> {
    let Returns { exits, is_whole } = ends.exits(function);
    let mut places = Vec::new();
    for Exit { address, is_own } in exits {
        let kind = if is_own { AT_RETURN } else { AT_OTHER_RETURN };
        places.push(End { address, kind, is_call: false });
    }
    if is_whole {
        return places;
    }
    for address in ends.return_sites(function, Calls::Linked) {
        let next = ends.text.decoder(address..u64::MAX).decode();
        if can_be_probed(&next) {
            let is_call = next.mnemonic() == Mnemonic::Call;
            places.push(End { address, kind: PAST_RETURN, is_call });
        }
    }
    places
}

/// For each function that begins at one of these addresses, the places for its probes.
pub fn ends_of_calls(image: &Image, starts: &[u64]) -> Vec<Vec<End>> {
    let mut all = Vec::from_iter(starts.iter().map(|_| Vec::new()));
    image.with_bytes(|file| {
        let Ok(text) = Text::of(image, file) else { return };
        let survey = Survey::of(text);
        let ends = Ends::new(text, &survey);
        for (places, &start) in all.iter_mut().zip(starts) {
            if let Some(function) = survey.index_at(start) {
                *places = places_for_probes(ends, function);
            }
        }
    });
    all
}
