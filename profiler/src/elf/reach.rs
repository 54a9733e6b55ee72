//! Whether a call can be the one that a function returns to.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic};
use memchr::{memchr2_iter, memmem};

use super::frame::Reader;
use super::{Image, Symbol};
use crate::profile::ElfAddr;
use crate::x86::{JUMP, Text, decode, ends_flow, is_padding};

/// How many instructions are read to find where one call can lead.
const MOST_INSTRUCTIONS: usize = 50_000;
/// An indirect call with a REX prefix, an index and a distance of 32 bits.
const LONGEST_CALL: u64 = 8;
const LEA: u8 = 0x8d;

/// Whether a call can lead to a function, with no further return address on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reachability {
    Unreachable,
    /// The code does not show where it goes.
    Unknown,
    Reachable,
}

/// The call before a return address.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Direct(ElfAddr),
    Indirect,
    /// An indirect call of mcount.
    OfCounter,
}

/// The code that can be running, with no further return address on the stack, after a direct call.
#[derive(Default)]
pub struct CallReach {
    /// In the file of the call.
    code: Vec<Range<u64>>,
    /// The functions that it goes on to through the PLT.
    imports: Vec<Box<str>>,
    /// It may go on to anywhere.
    is_open: bool,
}

impl CallReach {
    fn covers(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// `is_same_file` says whether the callee's file is that of the call.
    pub fn reachability(
        &self,
        callee: &Image,
        ElfAddr(address): ElfAddr,
        is_same_file: bool,
    ) -> Reachability {
        if is_same_file && self.covers(address) {
            return Reachability::Reachable;
        }
        let symbols = callee.symbols();
        let symbol = symbols.containing(address);
        if let Some(symbol) = symbol
            && symbols.names_of(symbol).any(|name| self.imports.iter().any(|own| **own == *name))
        {
            return Reachability::Reachable;
        }
        // An entry of the PLT leads on to its head, and a function of another file to any other.
        let is_in_plt = symbol.is_some_and(Symbol::is_in_plt);
        if self.is_open || !self.imports.is_empty() && (is_in_plt || !is_same_file) {
            return Reachability::Unknown;
        }
        Reachability::Unreachable
    }
}

impl Image {
    /// Whether this could be a return address.
    pub fn follows_call(&self, address: ElfAddr) -> bool {
        !self.calls_ending_at(address).is_empty()
    }

    /// Code can't be decoded backwards, so there may be several readings.
    fn calls_ending_at(&self, ElfAddr(end): ElfAddr) -> Vec<Instruction> {
        let Some(segment) = self.code_around(end.wrapping_sub(1)) else { return Vec::new() };
        let start = end.saturating_sub(LONGEST_CALL).max(segment.start);
        let (bytes, mut calls) = (self.read(start..end), Vec::new());
        for skipped in 0..bytes.len() {
            let instruction = decode(&bytes[skipped..], start + skipped as u64).decode();
            if instruction.mnemonic() == Mnemonic::Call && instruction.next_ip() == end {
                calls.push(instruction);
            }
        }
        calls
    }

    /// Where the bytes can be read as either kind of call, they count as the kind that rules nothing out.
    pub fn call_before(&self, return_address: ElfAddr) -> Option<Call> {
        let mut found = None;
        for call in self.calls_ending_at(return_address) {
            if call.is_call_near() && self.code_around(call.near_branch_target()).is_some() {
                found = Some(Call::Direct(ElfAddr(call.near_branch_target())));
            } else if call.is_ip_rel_memory_operand() && self.is_call_of_counter(&call) {
                return Some(Call::OfCounter);
            } else if call.is_call_near_indirect() {
                return Some(Call::Indirect);
            }
        }
        found
    }

    /// Follows the jumps from a call's target. That needs no symbols.
    pub fn reach_of_call(&self, ElfAddr(target): ElfAddr) -> CallReach {
        let (mut reach, mut reader) = (CallReach::default(), Reader::new(self));
        let (mut targets, mut budget) = (vec![target], MOST_INSTRUCTIONS);
        while let Some(target) = targets.pop() {
            if reach.covers(target) {
                continue;
            }
            if let Some(entry) = self.symbols().containing(target)
                && let Some(name) = entry.name.strip_suffix("@plt")
            {
                // The file's own function may be an ifunc, whose choice is not known.
                reach.is_open |= self.defines(name);
                reach.imports.push(name.into());
                reach.code.push(entry.addresses.clone());
                continue;
            }
            // A whole function, or else one straight run of instructions.
            let bounds = self.bounds_at(target);
            let start = bounds.as_ref().map_or(target, |bounds| bounds.start);
            let (mut address, mut runs_on) = (start, true);
            while bounds.as_ref().map_or(runs_on, |bounds| address < bounds.end) {
                let Some(instruction) = reader.instruction_at(address).filter(|_| budget > 0)
                else {
                    reach.is_open = true;
                    break;
                };
                (address, budget) = (instruction.next_ip(), budget - 1);
                if instruction.is_jmp_near_indirect() {
                    // With its frame still there, an indirect jump is a switch and not a tail call.
                    let rule = self.cfi().rule_at(ElfAddr(instruction.ip()));
                    reach.is_open |= rule.is_none_or(|rule| rule.has_no_frame());
                } else if instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near() {
                    targets.push(instruction.near_branch_target());
                }
                runs_on = match instruction.mnemonic() {
                    Mnemonic::Int3 | Mnemonic::Hlt | Mnemonic::Ud2 => false,
                    Mnemonic::Call => bounds.is_none(),
                    _ if is_padding(&instruction) => runs_on,
                    _ => !ends_flow(&instruction),
                };
                if bounds.is_none() && self.bounds_at(address).is_some() {
                    break;
                }
            }
            // Assembly may run on into the next function.
            if runs_on && address > start {
                targets.push(address);
            }
            reach.code.push(bounds.unwrap_or(start..address));
            if budget == 0 {
                reach.is_open = true;
                break;
            }
        }
        reach
    }

    /// Where the function at `start` calls the one that has `callee`: the last byte of that call, or just `start`
    /// if it has several.
    pub fn call_of(&self, ElfAddr(callee): ElfAddr, ElfAddr(start): ElfAddr) -> Option<ElfAddr> {
        let (target, bounds) = (self.bounds_at(callee)?.start, self.bounds_at(start)?);
        let bytes = self.read(bounds.clone());
        let code = decode(&bytes, bounds.start).into_iter();
        let mut calls =
            code.filter(|call| call.is_call_near() && call.near_branch_target() == target);
        let first = calls.next()?;
        Some(ElfAddr(if calls.next().is_some() { start } else { first.next_ip() - 1 }))
    }

    fn defines(&self, name: &str) -> bool {
        let symbols = self.symbols();
        symbols.iter().any(|symbol| symbols.names_of(symbol).any(|own| own == name))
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
        let search =
            |file: &[u8]| self.segments.iter().any(|segment| is_in(segment, file) != Some(false));
        self.with_bytes(search).unwrap_or(true)
    }
}
