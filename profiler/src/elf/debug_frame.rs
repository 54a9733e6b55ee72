//! The unwind tables of `.debug_frame`, which Go writes, and C compilers with `-g` when told to leave
//! out `.eh_frame`. They are read only once a stack leads to code that the latter does not cover.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, DebugFrameOffset, Expression, LittleEndian, UnwindContext,
    UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

use super::cfi::Bytes;
use super::limits::MOST_TABLE_BYTES;
use super::{Image, Rule};
use crate::profile::ElfAddr;
use crate::sys::memory::with_contents;

struct Function {
    addresses: Range<u64>,
    offset: usize,
}

pub(super) struct DebugFrames {
    bytes: Vec<u8>,
    /// In order of address.
    index: Vec<Function>,
}

/// The section of an ELF file, uncompressed.
fn section(file: &[u8]) -> Option<Vec<u8>> {
    let elf = object::File::parse(file).ok()?;
    let packed = elf.section_by_name(".debug_frame")?.compressed_data().ok()?;
    if packed.uncompressed_size == 0 || packed.uncompressed_size > MOST_TABLE_BYTES {
        return None;
    }
    Some(packed.decompress().ok()?.into_owned())
}

fn table(bytes: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut table = DebugFrame::new(bytes, LittleEndian);
    table.set_address_size(8);
    table
}

impl DebugFrames {
    fn read(image: &Image) -> DebugFrames {
        let in_debug_file = || with_contents(&image.debug_file()?, section).ok()?;
        let bytes = image.with_bytes(section).flatten().or_else(in_debug_file).unwrap_or_default();
        let (table, bases) = (table(&bytes), BaseAddresses::default());
        let (mut entries, mut index) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            // A linker leaves the entry of a function that it has dropped, at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(DebugFrame::cie_from_offset)
                && function.initial_address() != 0
            {
                let addresses = function.initial_address()..function.end_address();
                index.push(Function { addresses, offset: function.offset() });
            }
        }
        index.sort_by_key(|function| (function.addresses.start, function.addresses.end));
        DebugFrames { bytes, index }
    }

    fn rule_at(&self, ElfAddr(address): ElfAddr) -> Option<Rule> {
        let after = self.index.partition_point(|function| function.addresses.start <= address);
        let listed = self.index[..after].last().filter(|last| last.addresses.contains(&address))?;
        let (table, bases) = (table(&self.bytes), BaseAddresses::default());
        let offset = DebugFrameOffset(listed.offset);
        let function = table.fde_from_offset(&bases, offset, DebugFrame::cie_from_offset).ok()?;
        let mut scratch = UnwindContext::new();
        let row = function.unwind_info_for_address(&table, &bases, &mut scratch, address).ok()?;
        Some(Rule {
            frame: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            is_signal_return: function.is_signal_trampoline(),
            is_of_debug_frame: true,
        })
    }
}

impl Image {
    fn debug_frames(&self) -> &DebugFrames {
        self.debug_frames.get_or_init(|| DebugFrames::read(self))
    }

    /// The rule from either table.
    pub fn unwind_rule(&self, address: ElfAddr) -> Option<Rule> {
        self.code_around(address.0)?;
        self.cfi().rule_at(address).or_else(|| self.debug_frames().rule_at(address))
    }

    /// One of the expressions that a rule refers to.
    pub fn unwind_expression(
        &self,
        rule: &Rule,
        expression: UnwindExpression<usize>,
    ) -> Option<Expression<Bytes<'_>>> {
        if rule.is_of_debug_frame {
            return expression.get(&table(&self.debug_frames().bytes)).ok();
        }
        self.cfi().expression(expression)
    }
}
