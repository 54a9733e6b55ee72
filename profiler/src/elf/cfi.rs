//! The unwind tables of `.eh_frame`, which also give the bounds of nameless functions.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, Expression,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::Elf;
use crate::profile::ElfAddr;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub struct Cfi {
    bytes: Vec<u8>,
    address: u64,
    bases: BaseAddresses,
    /// In order of address. Static programs have no `.eh_frame_hdr` that would serve.
    index: Vec<FrameDescription>,
}

#[derive(Clone)]
pub struct FrameDescription {
    pub addresses: Range<u64>,
    pub is_signal_return: bool,
    /// It has a table of what to clean up or catch at each of its calls.
    pub has_handlers: bool,
    offset: usize,
}

/// How to get the caller's registers, at one instruction.
#[derive(PartialEq)]
pub struct Rule {
    pub frame: CfaRule<usize>,
    pub registers: Vec<(Register, RegisterRule<usize>)>,
    pub is_signal_return: bool,
    /// Its expressions are in `.debug_frame`.
    pub(super) is_of_debug_frame: bool,
}

impl Rule {
    /// Whether a return address is on top of the stack.
    pub fn has_no_frame(&self) -> bool {
        self.frame_bytes() == Some(8)
    }

    /// How far above the stack pointer the caller's is, if that does not depend on another register.
    pub fn frame_bytes(&self) -> Option<u64> {
        match self.frame {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => offset.try_into().ok(),
            _ => None,
        }
    }

    /// Whether it says that the stack has just a return address, as after a call.
    pub fn is_of_entry(&self) -> bool {
        self.has_no_frame()
            && self.registers == [(X86_64::RA, RegisterRule::Offset(-8))]
            && !self.is_signal_return
    }
}

impl Cfi {
    pub(super) fn read(elf: &Elf) -> Cfi {
        let Some(section) = elf.section_by_name(".eh_frame") else { return Cfi::default() };
        let bytes = section.data().unwrap_or_default().to_vec();
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let table = EhFrame::new(&bytes, LittleEndian);
        let (mut entries, mut index) = (table.entries(&bases), Vec::new());
        // Thousands of functions share each of these.
        let mut common = FxHashMap::default();
        let mut common_at = |table: &EhFrame<_>, bases: &_, offset: EhFrameOffset| {
            common.entry(offset.0).or_insert_with(|| table.cie_from_offset(bases, offset)).clone()
        };
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(&mut common_at)
            {
                index.push(FrameDescription {
                    addresses: function.initial_address()..function.end_address(),
                    is_signal_return: function.is_signal_trampoline(),
                    has_handlers: function.lsda().is_some(),
                    offset: function.offset(),
                });
            }
        }
        index.sort_by_key(|entry| (entry.addresses.start, entry.addresses.end));
        Cfi { bytes, address: section.address(), bases, index }
    }

    fn table(&self) -> EhFrame<Bytes<'_>> {
        EhFrame::new(&self.bytes, LittleEndian)
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.index.iter().map(|entry| entry.addresses.clone())
    }

    pub fn function_at(&self, address: u64) -> Option<FrameDescription> {
        let after = self.index.partition_point(|entry| entry.addresses.start <= address);
        self.index[..after].last().filter(|entry| entry.addresses.contains(&address)).cloned()
    }

    /// Where a function's own rules are, and their bytes, if its entry is of the plainest kind. The
    /// rules of one such entry mean the same in another.
    pub fn plain_rules(&self, function: u64) -> Option<(ElfAddr, &[u8])> {
        /// After its length and id: version 1, "zR", the usual factors, and a frame with just a return address.
        const PLAIN_CIE: &[u8] = b"\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01";
        const HEAD_BYTES: usize = 17;
        let word =
            |at: usize| Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?) as usize);
        let record = |at: usize| self.bytes.get(at..at + 4 + word(at)?);
        let at = self.function_at(function)?.offset;
        let common = record((at + 4).checked_sub(word(at + 4)?)?)?.get(8..)?;
        let (head, rules) = record(at)?.split_at_checked(HEAD_BYTES)?;
        let is_plain =
            common.strip_prefix(PLAIN_CIE)?.iter().chain(head.last()).all(|&byte| byte == 0);
        is_plain.then(|| (ElfAddr(self.address.wrapping_add((at + HEAD_BYTES) as u64)), rules))
    }

    /// Where exceptions may lead in the function that begins here. `from` gives the file's bytes from an address on.
    /// It is `None` if their table is not understood.
    pub fn landing_pads<'a>(&self, start: u64, from: impl Fn(u64) -> &'a [u8]) -> Option<Vec<u64>> {
        let Some(entry) = self.function_at(start).filter(|entry| entry.has_handlers) else {
            return Some(Vec::new());
        };
        let offset = EhFrameOffset(entry.offset);
        let function = self.table().fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset);
        match function.ok()?.lsda()? {
            gimli::Pointer::Direct(table) => {
                super::landing_pads::read(entry.addresses.start, table, from(table))
            }
            gimli::Pointer::Indirect(_) => None,
        }
    }

    pub fn rule_at(&self, ElfAddr(address): ElfAddr) -> Option<Rule> {
        let FrameDescription { offset, is_signal_return, .. } = self.function_at(address)?;
        let (table, bases, mut scratch) = (self.table(), &self.bases, UnwindContext::new());
        let function =
            table.fde_from_offset(bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        let row =
            function.ok()?.unwind_info_for_address(&table, bases, &mut scratch, address).ok()?;
        let registers = row.registers().cloned().collect();
        Some(Rule {
            frame: row.cfa().clone(),
            registers,
            is_signal_return,
            is_of_debug_frame: false,
        })
    }

    pub(super) fn expression(
        &self,
        expression: UnwindExpression<usize>,
    ) -> Option<Expression<Bytes<'_>>> {
        expression.get(&self.table()).ok()
    }
}
