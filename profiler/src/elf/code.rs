//! Finding particular instructions in a function.

use std::ops::Range;
use std::sync::PoisonError;

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::{Glibc, Image};
use crate::profile::ElfAddr;
use crate::x86::{decode, is_padding};

/// How far into a function we look. Prologues, and glibc's wrappers, are far shorter.
const REACH: u64 = 256;

impl Image {
    pub(super) fn instructions(&self, function: Range<u64>) -> Vec<Instruction> {
        if self.foreign.is_some() {
            return Vec::new();
        }
        let code =
            self.read(function.start..function.end.min(function.start.saturating_add(REACH)));
        decode(&code, function.start).into_iter().collect()
    }

    /// The `ret` of a function that does nothing, with any prefix, if the padding after it has room
    /// for a jump in place of its last byte.
    pub fn empty_return(&self, function: Range<u64>) -> Option<Range<u64>> {
        let does_something = |first: &Instruction| first.mnemonic() != Mnemonic::Endbr64;
        let first = self.instructions(function.clone()).into_iter().find(does_something)?;
        (first.code() == Code::Retnq && self.room_at(first.next_ip() - 1..function.end) >= 5)
            .then(|| first.ip()..first.next_ip())
    }

    /// Where a function goes that does nothing but jump.
    pub(super) fn jump_target(&self, function: Range<u64>) -> Option<u64> {
        let does_something = |first: &Instruction| first.mnemonic() != Mnemonic::Endbr64;
        let first = self.instructions(function).into_iter().find(does_something)?;
        first.is_jmp_short_or_near().then(|| first.near_branch_target())
    }

    /// libc's `_dl_find_object` only jumps to the loader's. That one's address is in a structure: so
    /// many bytes after where the pointer at this address points.
    pub fn find_object_slot(&self) -> Option<(ElfAddr, u64)> {
        let mut code = self.instructions(self.runtime(Glibc::FindObject)?);
        code.retain(|instruction| instruction.mnemonic() != Mnemonic::Endbr64);
        let [load, jump] = code[..] else { return None };
        let is_plain = load.code() == Code::Mov_r64_rm64
            && load.is_ip_rel_memory_operand()
            && jump.code() == Code::Jmp_rm64
            && (jump.memory_base(), jump.memory_index()) == (load.op0_register(), Register::None);
        is_plain.then(|| (ElfAddr(load.ip_rel_memory_address()), jump.memory_displacement64()))
    }

    /// How many bytes may be overwritten at a function's start: its own, and the padding after.
    pub fn room_at(&self, function: Range<u64>) -> u64 {
        let measure = |function: &Range<u64>| {
            let end = function.end.checked_next_multiple_of(16).unwrap_or(function.end);
            let padding = self.instructions(function.end..end).into_iter().take_while(is_padding);
            padding.last().map_or(function.end, |last| last.next_ip()) - function.start
        };
        let mut rooms = self.rooms.lock().unwrap_or_else(PoisonError::into_inner);
        *rooms.entry(function).or_insert_with_key(measure)
    }
}
