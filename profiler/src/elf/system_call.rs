//! Finding a file's system calls, and room for a jump before each.

use std::ffi::c_long;
use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use memchr::memmem;

use super::{Image, Linking, is_glibcs};
use crate::profile::ElfAddr;
use crate::x86::{JUMP_BYTES, SYSCALL, constant_in, decode, relocate};

/// A function that is longer than this before an instruction is taken to be data.
const MOST_BYTES: u64 = 1 << 20;
/// Each with how far before its call the number is looked for. A small one is all over any code.
const NOTABLE: [(c_long, usize); 4] = [
    (libc::SYS_clone, 64),
    (libc::SYS_io_uring_enter, 4096),
    (libc::SYS_seccomp, 4096),
    (libc::SYS_rt_sigaction, 64),
];

pub struct SystemCall {
    /// The address of the `syscall` instruction.
    pub address: u64,
    /// `None` unless its function has it as a constant.
    pub number: Option<u32>,
    /// Likewise.
    first_argument: Option<u32>,
    pub room: Option<Room>,
}

/// Whether a `clone` with these flags makes a thread that has its creator's thread-local storage. Flags that are
/// computed could be any.
pub(super) fn shares_tls(flags: Option<u32>) -> bool {
    const OF_MEMORY: i32 = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_SETTLS;
    flags.is_none_or(|flags| flags as i32 & OF_MEMORY == libc::CLONE_VM)
}

/// Instructions that end in a `syscall`, and that a jump can replace: they run in a straight line, and no jump
/// of their function leads into their middle.
#[derive(Clone)]
pub struct Room {
    pub addresses: Range<u64>,
    /// The bytes before the `syscall`.
    bytes: Vec<u8>,
    /// They leave the stack pointer alone, and so the call's unwind rule serves them too.
    pub keeps_frame: bool,
}

impl Room {
    /// The instructions before the call, as they must be to run so many bytes further on.
    pub fn moved(&self, by: i64) -> Option<Vec<u8>> {
        relocate(&self.bytes, self.addresses.start, self.addresses.start.wrapping_add_signed(by))
    }
}

/// A function's bytes and instructions.
struct Decoded<'a> {
    start: u64,
    bytes: &'a [u8],
    code: Vec<Instruction>,
}

impl<'a> Decoded<'a> {
    fn new(start: u64, bytes: &'a [u8]) -> Decoded<'a> {
        let code = decode(bytes, start).into_iter().collect();
        Decoded { start, bytes, code }
    }

    fn bytes_at(&self, addresses: Range<u64>) -> &'a [u8] {
        &self.bytes[(addresses.start - self.start) as usize..(addresses.end - self.start) as usize]
    }

    /// The index of the instruction that has this address, unless the decoder has lost its way by then.
    fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.code.iter().position(|instruction| instruction.next_ip() > address)?;
        (!self.code[..=index].iter().any(Instruction::is_invalid)).then_some(index)
    }

    fn room(&self, index: usize) -> Option<Room> {
        let call = self.code[index];
        let first = self.code[..index]
            .iter()
            .rposition(|first| call.next_ip() - first.ip() >= JUMP_BYTES)?;
        let (moved, start) = (&self.code[first..index], self.code[first].ip());
        let middle = start + 1..call.next_ip();
        if moved.iter().any(|instruction| instruction.flow_control() != FlowControl::Next)
            || self.code.iter().any(|jump| middle.contains(&jump.near_branch_target()))
        {
            return None;
        }
        let bytes = self.bytes_at(start..call.ip());
        let keeps_frame = moved.iter().all(|instruction| {
            !instruction.is_stack_instruction()
                && instruction.op0_register().full_register() != Register::RSP
        });
        Some(Room { addresses: start..call.next_ip(), bytes: bytes.into(), keeps_frame })
    }

    /// The call, if the two bytes at this address are one.
    fn system_call(&self, address: u64) -> Option<SystemCall> {
        let Some(index) = self.index_at(address) else { return self.unreadable_call(address) };
        if self.code[index].code() != Code::Syscall || self.code[index].ip() != address {
            return None;
        }
        Some(SystemCall {
            address,
            number: constant_in(Register::RAX, &self.code[..index]),
            first_argument: constant_in(Register::RDI, &self.code[..index]),
            room: self.room(index),
        })
    }

    /// After data, or an instruction that is newer than the decoder, the bytes are taken for a call if a load
    /// of `%eax` leads up to them. Nobody knows what jumps there, so it has no room.
    fn unreadable_call(&self, address: u64) -> Option<SystemCall> {
        const FURTHEST_LOAD: u64 = 64;
        for start in (address.saturating_sub(FURTHEST_LOAD).max(self.start)..address).rev() {
            let rest = Decoded::new(start, self.bytes_at(start..address + SYSCALL.len() as u64));
            if let [load, .., call] = rest.code[..]
                && (load.code(), load.op0_register()) == (Code::Mov_r32_imm32, Register::EAX)
                && call.code() == Code::Syscall
            {
                return Some(SystemCall {
                    address,
                    number: Some(load.immediate32()),
                    first_argument: None,
                    room: None,
                });
            }
        }
        None
    }
}

impl Image {
    /// The function around an instruction, up to the end of that instruction at least.
    fn function_around(&self, instruction: Range<u64>) -> Option<Range<u64>> {
        // glibc ends the unwind entry of `clone` just before its system call.
        let within = instruction.start.checked_sub(1)?;
        let cfi = self.cfi();
        let function = match cfi.function_at(within).or_else(|| cfi.function_at(instruction.start))
        {
            // The entry of a signal's return begins a byte early, so it can't be decoded.
            Some(entry) if entry.is_signal_return => return None,
            Some(entry) => entry.addresses,
            None if self.has_runtime() => return None,
            None => self.symbols().containing(within)?.addresses.clone(),
        };
        let end = function.end.clamp(instruction.end, instruction.end + MOST_BYTES);
        (instruction.start - function.start < MOST_BYTES).then_some(function.start..end)
    }

    /// Visits each address of its code that has the `wanted` bytes, with the function around that. `may_follow`
    /// is given all the code before them, and spares the decoding if it says no.
    fn search(
        &self,
        wanted: &[u8],
        may_follow: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(u64, &Decoded),
    ) {
        self.with_bytes(|file| {
            let segment = self.main_code()?;
            let Range { start, end } = segment.addresses;
            let text = file.get(segment.offset.0 as usize..)?.get(..(end - start) as usize)?;
            let mut decoded = Decoded::new(0, &[]);
            for offset in memmem::find_iter(text, wanted) {
                if !may_follow(&text[..offset]) {
                    continue;
                }
                let found = start + offset as u64..start + (offset + wanted.len()) as u64;
                let function = self.function_around(found.clone());
                let Some(function) = function.filter(|function| function.start >= start) else {
                    continue;
                };
                let bytes = &text[(function.start - start) as usize..];
                let bytes = &bytes[..bytes.len().min((function.end - function.start) as usize)];
                if (decoded.start, decoded.bytes.len()) != (function.start, bytes.len()) {
                    decoded = Decoded::new(function.start, bytes);
                }
                visit(found.start, &decoded);
            }
            Some(())
        });
    }

    /// In order of address.
    pub fn system_calls(&self) -> &[SystemCall] {
        self.system_calls.get_or_init(|| {
            let mut calls = Vec::new();
            self.search(
                &SYSCALL,
                |_| true,
                |address, function| calls.extend(function.system_call(address)),
            );
            calls
        })
    }

    /// Whether a function of this file is glibc's. That is told only of those that make a hooked call.
    pub fn is_glibcs_at(&self, address: u64) -> bool {
        let is_named =
            || self.function_at(ElfAddr(address)).is_some_and(|function| is_glibcs(&function.name));
        self.has_runtime() && (self.linking != Linking::Static || is_named())
    }

    /// Some of the calls of code that is not glibc's, among which are the `NOTABLE` ones. This decodes little of a
    /// large file.
    fn own_calls(&self) -> &[SystemCall] {
        if self.has_runtime() && self.linking != Linking::Static {
            return &[];
        }
        self.own_calls.get_or_init(|| {
            let finders = NOTABLE.map(|(number, reach)| {
                (memmem::Finder::new(&(number as u32).to_le_bytes()).into_owned(), reach)
            });
            let has_number = |before: &[u8]| {
                let near = |reach: usize| &before[before.len().saturating_sub(reach)..];
                finders.iter().any(|(finder, reach)| finder.find(near(*reach)).is_some())
            };
            let mut calls = Vec::new();
            self.search(&SYSCALL, has_number, |address, function| {
                calls.extend(function.system_call(address).filter(|_| !self.is_glibcs_at(address)));
            });
            calls
        })
    }

    pub fn makes_own_call(&self, number: c_long) -> bool {
        self.own_calls().iter().any(|call| call.number == Some(number as u32))
    }

    /// Whether it has a `syscall` of its own that may make such a thread. A sanitizer's thread runs none of the
    /// program's code.
    pub fn clones_without_tls(&self) -> bool {
        let is_wanted = |call: &SystemCall| {
            call.number == Some(libc::SYS_clone as u32) && shares_tls(call.first_argument)
        };
        !self.is_sanitizer && self.own_calls().iter().any(is_wanted)
    }

    /// Whether it has a `wrgsbase`.
    pub fn sets_gs(&self) -> bool {
        let mut is_found = false;
        for start in [[0xf3, 0x48, 0x0f, 0xae], [0xf3, 0x49, 0x0f, 0xae]] {
            self.search(
                &start,
                |_| true,
                |address, function| {
                    let instruction = function.index_at(address).map(|index| function.code[index]);
                    is_found |=
                        instruction.is_some_and(|found| found.mnemonic() == Mnemonic::Wrgsbase);
                },
            );
        }
        is_found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;
    const LOAD: &[u8] = &[0xb8, 0x42, 0x01, 0, 0];

    fn find(parts: &[&[u8]]) -> Option<SystemCall> {
        let bytes = parts.concat();
        let address = START + memmem::find(&bytes, &SYSCALL)? as u64;
        Decoded::new(START, &bytes).system_call(address)
    }

    #[test]
    fn a_number_is_followed_through_other_registers() {
        let (load_edx, clear_edi, copy_edx) = ([0xba, 60, 0, 0, 0], [0x31, 0xff], [0x89, 0xd0]);
        let call = find(&[&load_edx, &clear_edi, &copy_edx, &SYSCALL]).unwrap();
        assert_eq!((call.number, call.room.unwrap().addresses), (Some(60), START + 5..START + 11));
    }

    #[test]
    fn a_moved_instruction_keeps_the_address_that_it_refers_to() {
        let lea_rsi = |distance| [0x48, 0x8d, 0x35, distance, 0, 0, 0];
        let room = find(&[LOAD, &lea_rsi(0x20), &SYSCALL]).unwrap().room.unwrap();
        assert_eq!(room.moved(-5).unwrap(), lea_rsi(0x25));
        assert_eq!(room.moved(1 << 32), None);
    }

    #[test]
    fn there_is_no_room_where_a_jump_leads_into_the_middle() {
        let (jumps_to_call, pushes) = ([0xeb, 0xfc], [0x53]);
        assert!(find(&[LOAD, &SYSCALL, &jumps_to_call]).unwrap().room.is_none());
        assert!(!find(&[LOAD, &pushes, &SYSCALL]).unwrap().room.unwrap().keeps_frame);
    }

    #[test]
    fn a_call_after_an_instruction_that_does_not_decode_is_found() {
        // add %r16, %r17, with APX's prefix.
        let newer = [0xd5, 0x58, 0x01, 0xc1];
        let call = find(&[&newer, LOAD, &SYSCALL]).unwrap();
        assert!(call.number == Some(0x142) && call.room.is_none());
        assert!(find(&[&newer, &[0x90; 8], &SYSCALL]).is_none());
    }

    #[test]
    fn the_bytes_of_a_call_inside_another_instruction_are_none() {
        assert!(find(&[&[0xb8], &SYSCALL, &[0, 0]]).is_none());
    }
}
