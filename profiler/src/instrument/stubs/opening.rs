//! How each function's calls can be counted, judging by its first instructions.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

use super::survey::{Function, LONGEST_OPENING, Survey, Text, Way};
use crate::elf::Return;
use crate::instrument::abi::PAGE;
use crate::profile::ElfAddr;
use crate::x86::{CALL, IDLE_PREFIX, JUMP_BYTES, ends_flow, is_movable, is_padding};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Hooked,
    NotCalled,
    Handwritten,
    Garbled,
    Read,
    JumpedInto,
    TooShort,
    Unmovable,
    TakesFlags,
    SpansPages,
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
            Refusal::JumpedInto => "a jump leads into its first five bytes",
            Refusal::TooShort => "it is shorter than a jump, and no padding follows it",
            Refusal::Unmovable => "one of its first instructions can't run at another address",
            Refusal::TakesFlags => "it takes an argument in the processor's flags",
            Refusal::SpansPages => "its patch would lie across two pages",
        }
    }
}

/// If the recorder is killed, a write can stop between two pages.
pub fn is_in_one_page(addresses: Range<u64>) -> bool {
    addresses.start / PAGE as u64 == (addresses.end - 1) / PAGE as u64
}

/// A call that is as long as a direct one, and whose target a stub can find.
pub fn is_divertible(call: &Instruction) -> bool {
    let is_by_got = call.code() == Code::Call_rm64 && call.is_ip_rel_memory_operand();
    (call.is_call_near() || is_by_got) && (5..=6).contains(&call.len())
}

fn first_call(text: Text, function: &Function) -> Option<(Vec<Instruction>, Instruction)> {
    let Range { start, end } = function.addresses;
    let mut code = text.decoder(start..end.min(start + 4 * LONGEST_OPENING)).into_iter();
    let mut before = Vec::new();
    let call = code.find(|it| {
        before.extend((it.mnemonic() != Mnemonic::Call).then_some(*it));
        it.mnemonic() == Mnemonic::Call
    });
    Some((before, call?))
}

/// For a function that was built with `-pg`. Without one, its own call of mcount counts it.
pub fn with_mcount(text: Text, function: &Function) -> Option<Opening> {
    let (before, call) =
        first_call(text, function).filter(|(_, call)| text.image.is_call_of_counter(call))?;
    let caller = Return::at_counter(&before);
    // Padding is there for some tool to patch.
    let is_plain =
        |it: &Instruction| it.flow_control() == FlowControl::Next && it.mnemonic() != Mnemonic::Nop;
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
    before: &[Instruction],
    call: Instruction,
    function: &Function,
) -> Result<Opening, Refusal> {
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
    match is_in_one_page(call.ip()..call.next_ip()) {
        true => Ok(Opening::Call {
            call,
            caller: Return::OnStack(pushed),
            is_of_mcount: false,
            can_be_copied: false,
        }),
        false => Err(Refusal::SpansPages),
    }
}

pub fn takes_flags(text: Text, code: Range<u64>) -> bool {
    const STATUS: u32 =
        RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::CF | RflagsBits::PF;
    let mut unset = STATUS;
    for it in text.decoder(code).into_iter().take(16) {
        // `sbb %eax, %eax` and `pushf` read them too, but a system call's only passes them on.
        if it.rflags_read() & unset != 0 && it.flow_control() != FlowControl::Call {
            return true;
        }
        unset &= !it.rflags_modified();
        if unset == 0 || it.flow_control() != FlowControl::Next {
            break;
        }
    }
    false
}

/// For any other function.
pub fn without_mcount(
    text: Text,
    survey: &Survey,
    function: &Function,
) -> Result<Opening, Refusal> {
    let Range { start, end } = function.addresses;
    let refusal = match () {
        () if text.image.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry()) => {
            Some(Refusal::NotCalled)
        }
        () if function.is_handwritten => Some(Refusal::Handwritten),
        () if function.is_garbled => Some(Refusal::Garbled),
        () => takes_flags(text, start..end).then_some(Refusal::TakesFlags),
    };
    refusal.map_or(Ok(()), Err)?;
    // A call of the function itself is a call like any other. A jump from inside it is a loop.
    let inner_landings = |until: u64| {
        let is_entry = move |to: u32, from: u32, way| {
            let is_own = (start + 1..=end).contains(&from.into());
            u64::from(to) == start
                && (matches!(way, Way::Call | Way::Address)
                    || !is_own && !matches!(way, Way::Read | Way::Table))
        };
        survey
            .landings(start..until.min(end))
            .iter()
            .filter(move |it| !is_entry(it.to, it.from, it.way))
    };
    let (mut code, mut moved) = (text.decoder(start..end).into_iter(), Vec::<Instruction>::new());
    let mut needed = start + JUMP_BYTES;
    loop {
        let reached = moved.last().map_or(start, Instruction::next_ip);
        // A loop that leads back into the opening must be moved whole.
        for landing in inner_landings(reached.max(start + JUMP_BYTES)) {
            match (landing.way, u64::from(landing.from)) {
                (Way::Read, _) => return Err(Refusal::Read),
                (Way::Jump | Way::Branch, from)
                    if (start + 1..=end.min(start + LONGEST_OPENING)).contains(&from) =>
                {
                    needed = needed.max(from);
                }
                _ => return Err(Refusal::JumpedInto),
            }
        }
        if reached >= needed {
            break;
        }
        if reached < start + JUMP_BYTES && moved.last().is_some_and(ends_flow) {
            let mut rest = text.decoder(reached..start + JUMP_BYTES + 15).into_iter();
            let is_free = rest
                .by_ref()
                .take_while(|it| it.ip() < start + JUMP_BYTES)
                .all(|filler| is_padding(&filler))
                && survey.landings(end..start + JUMP_BYTES).is_empty()
                && text.code.addresses.end >= start + JUMP_BYTES
                && (end..start + JUMP_BYTES).all(|address| survey.function_at(address).is_none());
            match is_free && needed == start + JUMP_BYTES {
                true => break,
                false => return Err(Refusal::TooShort),
            }
        }
        match code.next() {
            None => return Err(Refusal::TooShort),
            Some(it) if is_movable(&it) => moved.push(it),
            Some(call)
                if call.mnemonic() == Mnemonic::Call
                    && inner_landings(call.next_ip()).next().is_none() =>
            {
                return with_early_call(&moved, call, function);
            }
            Some(_) if needed > start + JUMP_BYTES => return Err(Refusal::JumpedInto),
            Some(_) => return Err(Refusal::Unmovable),
        }
    }
    let reached = moved.last().map_or(start, Instruction::next_ip);
    if !inner_landings(reached.max(start + JUMP_BYTES))
        .all(|landing| moved.iter().any(|it| it.ip() == u64::from(landing.to)))
    {
        return Err(Refusal::JumpedInto);
    }
    is_in_one_page(start..start + JUMP_BYTES)
        .then_some(Opening::Moved(start..reached))
        .ok_or(Refusal::SpansPages)
}

/// What comes before the distance, when such a call is led to a stub.
pub fn direct_opcode(call: &Instruction) -> &'static [u8] {
    if call.len() == 5 { &[CALL] } else { &[IDLE_PREFIX, CALL] }
}
