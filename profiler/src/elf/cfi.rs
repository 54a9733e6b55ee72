//! The unwind tables of `.eh_frame`, which also give the bounds of nameless functions.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, Expression,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

use super::Elf;
use crate::profile::ElfAddr;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub struct Cfi {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// In order of address. Static programs have no `.eh_frame_hdr` that would serve.
    index: Vec<Entry>,
}

#[derive(Clone)]
pub struct Entry {
    pub addresses: Range<u64>,
    pub is_signal_return: bool,
    offset: usize,
}

/// How to get the caller's registers, at one instruction.
pub struct Rule {
    pub frame: CfaRule<usize>,
    pub registers: Vec<(Register, RegisterRule<usize>)>,
    pub is_signal_return: bool,
}

impl Cfi {
    pub(super) fn read(elf: &Elf) -> Cfi {
        let Some(section) = elf.section_by_name(".eh_frame") else { return Cfi::default() };
        let bytes = section.data().unwrap_or_default().to_vec();
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let table = EhFrame::new(&bytes, LittleEndian);
        let (mut entries, mut index) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                index.push(Entry {
                    addresses: function.initial_address()..function.end_address(),
                    is_signal_return: function.is_signal_trampoline(),
                    offset: function.offset(),
                });
            }
        }
        index.sort_by_key(|entry| (entry.addresses.start, entry.addresses.end));
        Cfi { bytes, bases, index }
    }

    fn table(&self) -> EhFrame<Bytes<'_>> {
        EhFrame::new(&self.bytes, LittleEndian)
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.index.iter().map(|entry| entry.addresses.clone())
    }

    pub fn function_at(&self, address: u64) -> Option<Entry> {
        let after = self.index.partition_point(|entry| entry.addresses.start <= address);
        self.index[..after].last().filter(|entry| entry.addresses.contains(&address)).cloned()
    }

    pub fn rule_at(&self, ElfAddr(address): ElfAddr) -> Option<Rule> {
        let Entry { offset, is_signal_return, .. } = self.function_at(address)?;
        let (table, bases, mut scratch) = (self.table(), &self.bases, UnwindContext::new());
        let function =
            table.fde_from_offset(bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        let row =
            function.ok()?.unwind_info_for_address(&table, bases, &mut scratch, address).ok()?;
        let registers = row.registers().cloned().collect();
        Some(Rule { frame: row.cfa().clone(), registers, is_signal_return })
    }

    pub fn expression(&self, expression: UnwindExpression<usize>) -> Option<Expression<Bytes<'_>>> {
        expression.get(&self.table()).ok()
    }
}
