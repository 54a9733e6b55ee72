//! Finding the system calls that can make a thread or a process, take `%gs` from the stubs, or make code
//! writable.

use std::ops::Range;

use anyhow::{Result, ensure};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use memchr::memmem;

use super::opening::{JUMP_BYTES, is_in_one_page};
use super::survey::Text;
use crate::elf::{Linking, Segment};
use crate::instrument::abi::{ARCH_PRCTL, CLONE, CLONE3, FORK, MPROTECT, VFORK};
use crate::instrument::x86::SYSCALL;
use crate::profile::ElfAddr;

const NUMBERS: [u32; 6] = [CLONE, FORK, VFORK, CLONE3, ARCH_PRCTL, MPROTECT];
/// A function that is longer than this before a system call is taken to be data.
const MOST_BYTES: u64 = 1 << 20;

pub struct Birth {
    /// Instructions that can be moved, of which the last is the `syscall`.
    pub addresses: Range<u64>,
    /// Those of `NUMBERS` that it can be for.
    pub numbers: Vec<u32>,
}

/// The number that a `syscall` after these instructions is for, if the function has it as a constant.
fn number(before: &[Instruction]) -> Option<u32> {
    let mut register = Register::RAX;
    for it in before.iter().rev().filter(|it| it.op0_kind() == OpKind::Register) {
        let is_copy = it.op1_kind() == OpKind::Register;
        match it.mnemonic() {
            _ if it.op0_register().full_register() != register => {}
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => {}
            Mnemonic::Xor if is_copy && it.op0_register() == it.op1_register() => return Some(0),
            Mnemonic::Mov if is_copy => register = it.op1_register().full_register(),
            Mnemonic::Mov => return it.try_immediate(1).ok().map(|number| number as u32),
            _ => return None,
        }
    }
    None
}

/// The function around an instruction, up to the end of that instruction at least.
fn function_around(text: Text, instruction: Range<u64>) -> Option<Range<u64>> {
    // glibc ends the unwind entry of `clone` just before its system call.
    let within = instruction.start.checked_sub(1)?;
    let cfi = text.image.cfi();
    let listed = cfi.function_at(within).or_else(|| cfi.function_at(instruction.start));
    // The entry of a signal's return begins a byte early, so it can't be decoded.
    listed.as_ref().is_none_or(|entry| !entry.is_signal_return).then_some(())?;
    let listed = listed.map(|entry| entry.addresses);
    let named = || Some(text.image.symbols().containing(within)?.addresses.clone());
    let function = listed.or_else(|| (!text.image.has_runtime()).then(named)?)?;
    (instruction.start - function.start < MOST_BYTES)
        .then(|| function.start..function.end.max(instruction.end))
}

/// Each instruction that has these bytes, with all the instructions of its function.
fn instructions_with<'a>(
    text: Text<'a>,
    bytes: &'a [u8],
) -> impl Iterator<Item = (usize, Vec<Instruction>)> {
    let start = text.code.addresses.start;
    memmem::find_iter(text.from(start), bytes).filter_map(move |offset| {
        let found = start + offset as u64..start + (offset + bytes.len()) as u64;
        let function = function_around(text, found.clone())?;
        let code =
            Vec::from_iter(text.decoder(function.start..function.end.min(found.end + MOST_BYTES)));
        let index = code.iter().position(|it| it.next_ip() >= found.end)?;
        (!code[..=index].iter().any(Instruction::is_invalid)).then_some((index, code))
    })
}

/// Whether a system call with any number there may be one of ours. glibc's own don't make threads, and
/// one of them must not move, since its cancellation goes by the address.
fn may_be_any(text: Text, address: u64) -> bool {
    let name = || text.image.function_at(ElfAddr(address)).map(|function| function.name);
    match text.image.linking {
        _ if !text.image.has_runtime() => true,
        Linking::Static => name().is_some_and(|name| !name.starts_with("__")),
        _ => text.image.runtime("syscall").is_some_and(|function| function.contains(&address)),
    }
}

/// Fails if a thread could be made there unseen, or if the file may set `%gs` or change code without a system
/// call that we watch.
pub fn find(text: Text) -> Result<Vec<Birth>> {
    let names_memory =
        |it: &Segment| memmem::find(text.from(it.addresses.start), b"/proc/self/mem\0").is_some();
    ensure!(
        !text.image.segments.iter().any(names_memory),
        "it may write to code through /proc/self/mem"
    );
    for rest in [[0x48, 0x0f, 0xae], [0x49, 0x0f, 0xae]] {
        let sets_gs =
            |(at, code): (usize, Vec<Instruction>)| code[at].mnemonic() == Mnemonic::Wrgsbase;
        ensure!(
            !instructions_with(text, &[&[0xf3], &rest[..]].concat()).any(sets_gs),
            "it uses %gs, as the stubs do"
        );
    }
    let mut births = Vec::<Birth>::new();
    for (at, code) in
        instructions_with(text, &SYSCALL).filter(|(at, code)| code[*at].code() == Code::Syscall)
    {
        let (call, constant) = (code[at], number(&code[..at]));
        let numbers = match constant {
            // glibc's has a hook.
            Some(MPROTECT) if text.image.has_runtime() => continue,
            Some(number) => Vec::from_iter(NUMBERS.into_iter().filter(|&ours| ours == number)),
            None if may_be_any(text, call.ip()) => NUMBERS.into(),
            None => continue,
        };
        let is_in =
            |name| text.image.runtime(name).filter(|function| function.contains(&call.ip()));
        // The agent's own hook does this for vfork.
        if numbers.is_empty() || is_in("vfork").is_some() {
            continue;
        }
        let straight =
            code[..at].iter().rev().take_while(|it| it.flow_control() == FlowControl::Next);
        let start =
            straight.map(Instruction::ip).find(|start| call.next_ip() - start >= JUMP_BYTES);
        let hook =
            is_in("clone").and_then(|function| text.image.system_call(function, CLONE.into()));
        let is_free = |&start: &u64| {
            !code.iter().any(|it| (start + 1..call.next_ip()).contains(&it.near_branch_target()))
                && hook.as_ref().is_none_or(|hook| hook.start.0 == start)
                && births.last().is_none_or(|last| last.addresses.end <= start)
                && is_in_one_page(start..start + JUMP_BYTES)
        };
        match start.filter(is_free) {
            Some(start) => births.push(Birth { addresses: start..call.next_ip(), numbers }),
            None => ensure!(
                constant.is_none(),
                "it has a system call for threads, processes or writable code that can't be patched"
            ),
        }
    }
    Ok(births)
}
