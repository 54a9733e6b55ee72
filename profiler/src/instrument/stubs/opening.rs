//! How each function's calls can be counted, judging by its first instructions.
//!
//! A function's *opening* is its first five bytes or more, with any loop that leads back into those. With
//! `-pg` it is all up to the call of mcount. The patch is a jump in place of the opening. No call is ever
//! moved, so if the opening holds one, that call is what leads to the count. A function whose opening can't
//! be patched is counted at its call sites, if those are the only ways in.
//!
//! Stubs change the flags, so those are followed from each function's start, and from each of its return
//! addresses if it may leave them intact. A function whose code the program reads or measures gets no patch
//! at all.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::returns::returns_flags;
use super::survey::{Function, LONGEST_OPENING, Landing, Survey, Text, Way};
use crate::elf::Return;
use crate::instrument::abi::PAGE;
use crate::profile::ElfAddr;
use crate::x86::{CALL, Fate, IDLE_PREFIX, JUMP_BYTES, ends_flow, is_movable, is_padding};

pub enum Opening {
    /// These addresses hold instructions that can run elsewhere, so a jump can take their place.
    Moved(Range<u64>),
    /// A call comes too soon for that. It runs once for each call of the function, so it can lead to the count.
    Call {
        call: Instruction,
        caller: Return,
        /// With `-pg`, it is a call of mcount, which need not be made.
        is_of_mcount: bool,
        /// What comes before it would do the same at any address.
        can_be_copied: bool,
    },
}

/// Why a function is not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::CheckedBitPattern)]
#[repr(u32)]
pub enum Refusal {
    Hooked,
    NotCalled,
    Handwritten,
    Garbled,
    Read,
    Inspected,
    UnreadTable,
    Labelled,
    JumpedInto,
    TooShort,
    Unmovable,
    TakesFlags,
    SpansPages,
    NoEntrance,
    NoRoom,
    UnreadHandlers,
    MayFault,
}

impl Refusal {
    /// What is true of each such function.
    pub fn words(self) -> &'static str {
        match self {
            Refusal::Hooked => {
                "arcprof has patched it, or its first instructions, for another purpose"
            }
            Refusal::NotCalled => "it is not entered by a call",
            Refusal::Handwritten => {
                "it has no unwind entry, unlike the rest, and so is not the compiler's work"
            }
            Refusal::Garbled => "some of it is not instructions",
            Refusal::Read => "the program reads its first bytes as data",
            Refusal::Inspected => "the program may copy its code, or looks at an address inside it",
            Refusal::UnreadTable => {
                "it jumps to an address that it works out, which may be anywhere in it"
            }
            Refusal::Labelled => "it takes the address of one of its first instructions",
            Refusal::JumpedInto => "a jump leads into its first five bytes",
            Refusal::TooShort => "it is shorter than a jump, and no padding follows it",
            Refusal::Unmovable => "one of its first instructions can't run at another address",
            Refusal::TakesFlags => "the processor's flags hold a value across its calls",
            Refusal::SpansPages => "its patch would lie across two pages",
            Refusal::NoEntrance => {
                "none of its first instructions has room for a jump while it runs"
            }
            Refusal::MayFault => {
                "it may fault at its start, and a signal's handler may know that address"
            }
            Refusal::NoRoom => "it has no room for the patches that its copy needs",
            Refusal::UnreadHandlers => "its table of exception handlers is of an unknown kind",
        }
    }
}

/// If the recorder is killed, a write can stop between two pages.
pub fn is_in_one_page(addresses: Range<u64>) -> bool {
    is_in_one_block(addresses, PAGE as u64)
}

pub fn is_in_one_block(addresses: Range<u64>, bytes: u64) -> bool {
    addresses.start / bytes == (addresses.end - 1) / bytes
}

/// A call that is as long as a direct one, and whose target a stub can find.
pub fn is_divertible(call: &Instruction) -> bool {
    let is_by_got = call.code() == Code::Call_rm64 && call.is_ip_rel_memory_operand();
    (call.is_call_near() || is_by_got) && (5..=6).contains(&call.len())
}

/// For a function that was built with `-pg`. Without one, its own call of mcount counts it.
pub fn with_mcount(text: Text, function: &Function) -> Option<Opening> {
    let (code, index) = text.image.find_counter_call(text.decoder(function.addresses.clone()))?;
    let (before, call) = (&code[..index], code[index]);
    let caller = Return::at_counter(before);
    // Padding is there for some tool to patch.
    let is_plain = |instruction: &Instruction| {
        instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Nop
    };
    let can_be_copied =
        before.iter().all(is_plain) && call.ip() - function.addresses.start <= LONGEST_OPENING;
    (is_divertible(&call) && is_in_one_page(call.ip()..call.next_ip())).then_some(Opening::Call {
        call,
        caller,
        is_of_mcount: true,
        can_be_copied,
    })
}

fn with_early_call(
    text: Text,
    before: &[Instruction],
    call: Instruction,
    function: &Function,
) -> Result<Opening, Refusal> {
    if text.fate_of_flags(call.ip()) == Fate::Read {
        return Err(Refusal::TakesFlags);
    }
    let mut pushed = 0_u8;
    for it in before {
        let is_of_stack =
            it.op0_kind() == OpKind::Register && it.op0_register().full_register() == Register::RSP;
        let more = match it.code() {
            _ if it.flow_control() != FlowControl::Next => None,
            Code::Sub_rm64_imm8 if is_of_stack => u8::try_from(it.immediate8to64()).ok(),
            _ if is_of_stack => None,
            _ => u8::try_from(-it.stack_pointer_increment()).ok(),
        };
        pushed = more.and_then(|more| pushed.checked_add(more)).ok_or(Refusal::Unmovable)?;
    }
    let target = call.near_branch_target();
    if !is_divertible(&call)
        || function.addresses.contains(&target) && target != function.addresses.start
    {
        return Err(Refusal::Unmovable);
    }
    if is_in_one_page(call.ip()..call.next_ip()) {
        Ok(Opening::Call {
            call,
            caller: Return::OnStack(pushed),
            is_of_mcount: false,
            can_be_copied: false,
        })
    } else {
        Err(Refusal::SpansPages)
    }
}

/// What keeps a function from being counted, wherever the count is made.
pub fn check(text: Text, survey: &Survey, index: usize) -> Result<(), Refusal> {
    let function = &survey.functions[index];
    let Range { start, end } = function.addresses;
    if text.image.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry()) {
        return Err(Refusal::NotCalled);
    }
    if function.is_handwritten {
        return Err(Refusal::Handwritten);
    }
    if function.is_garbled {
        return Err(Refusal::Garbled);
    }
    if function.is_inspected {
        return Err(Refusal::Inspected);
    }
    // Distances from a label lead to labels after the prologue, as in glibc's `vfprintf`.
    let has_label =
        || survey.landings(start + 1..end).iter().any(|inner| inner.way == Way::Address);
    if function.has_unread_table && !has_label() {
        return Err(Refusal::UnreadTable);
    }
    match text.fate_of_flags(start) {
        Fate::Read => Err(Refusal::TakesFlags),
        Fate::Returned if returns_flags(text, survey, index) => Err(Refusal::TakesFlags),
        Fate::Returned | Fate::Overwritten => Ok(()),
    }
}

/// The ways to its addresses before `until`, but for those that are calls of it. A jump to its start is one if it
/// comes from another function, and otherwise a loop.
pub fn inner_landings<'a>(
    survey: &'a Survey,
    function: &'a Function,
    until: u64,
) -> impl Iterator<Item = &'a Landing> {
    let Range { start, end } = function.addresses;
    survey.landings(start..until.min(end)).iter().filter(move |landing| {
        u64::from(landing.to) != start
            || match landing.way {
                Way::Call | Way::Address | Way::Word => false,
                Way::Jump | Way::Branch => function.has_end(landing.from),
                Way::Read | Way::Table => true,
            }
    })
}

/// Whether these addresses, at the end of a function, hold only padding that nothing leads to.
fn is_spare(text: Text, survey: &Survey, function: &Function, addresses: Range<u64>) -> bool {
    let mut fillers = text.decoder(addresses.start..u64::MAX).into_iter();
    let mut beyond = function.addresses.end..addresses.end;
    fillers
        .by_ref()
        .take_while(|filler| filler.ip() < addresses.end)
        .all(|filler| is_padding(&filler))
        && text.code.addresses.end >= addresses.end
        && survey.landings(beyond.clone()).is_empty()
        && beyond.all(|address| survey.function_at(address).is_none())
}

/// For the function with this index, which does not call mcount.
pub fn without_mcount(text: Text, survey: &Survey, index: usize) -> Result<Opening, Refusal> {
    check(text, survey, index)?;
    let function = &survey.functions[index];
    let Range { start, end } = function.addresses;
    let patch_end = start + JUMP_BYTES;
    let (mut code, mut moved) = (text.decoder(start..end).into_iter(), Vec::<Instruction>::new());
    let (mut reached, mut needed) = (start, patch_end);
    loop {
        // A loop that leads back into the opening must be moved whole.
        for &Landing { way, from, .. } in inner_landings(survey, function, reached.max(patch_end)) {
            let is_near = function.has_end(from) && u64::from(from) <= start + LONGEST_OPENING;
            match way {
                Way::Read => return Err(Refusal::Read),
                Way::Address => return Err(Refusal::Labelled),
                Way::Jump | Way::Branch if is_near => needed = needed.max(from.into()),
                Way::Jump | Way::Branch | Way::Call | Way::Table | Way::Word => {
                    return Err(Refusal::JumpedInto);
                }
            }
        }
        if reached >= needed {
            break;
        }
        if reached < patch_end && moved.last().is_some_and(ends_flow) {
            if needed > patch_end || !is_spare(text, survey, function, reached..patch_end) {
                return Err(Refusal::TooShort);
            }
            break;
        }
        let next = code.next().ok_or(Refusal::TooShort)?;
        if !is_movable(&next) {
            let is_plain = inner_landings(survey, function, next.next_ip()).next().is_none();
            if next.mnemonic() == Mnemonic::Call && is_plain {
                return with_early_call(text, &moved, next, function);
            }
            return Err(if needed > patch_end { Refusal::JumpedInto } else { Refusal::Unmovable });
        }
        reached = next.next_ip();
        moved.push(next);
    }
    for landing in inner_landings(survey, function, reached.max(patch_end)) {
        if !moved.iter().any(|instruction| instruction.ip() == u64::from(landing.to)) {
            return Err(Refusal::JumpedInto);
        }
    }
    if !is_in_one_page(start..patch_end) {
        return Err(Refusal::SpansPages);
    }
    Ok(Opening::Moved(start..reached))
}

/// What comes before the distance, when such a call is led to a stub.
pub fn direct_opcode(call: &Instruction) -> &'static [u8] {
    if call.len() == 5 { &[CALL] } else { &[IDLE_PREFIX, CALL] }
}
