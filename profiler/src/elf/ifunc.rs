//! Indirect functions, whose code a resolver chooses when the file is loaded.

use std::cell::LazyCell;
use std::ops::Range;

use iced_x86::Mnemonic;
use object::elf::STT_GNU_IFUNC;
use object::{Object, ObjectSymbol, SymbolFlags};

use super::Image;
use crate::x86::decode;

impl Image {
    /// The functions that stand in for others in its symbols, and only tell the loader which variant to use.
    pub fn ifunc_resolvers(&self) -> Vec<u64> {
        let mut starts = Vec::new();
        self.with_symbol_tables(|elf| {
            let is_ifunc = |symbol: &object::Symbol| {
matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == STT_GNU_IFUNC)
};
let symbols = elf.symbols().chain(elf.dynamic_symbols());
starts.extend(symbols.filter(is_ifunc).map(|symbol| symbol.address()));
        });
        starts
    }

    /// The addresses that a resolver takes, among which are those that it can return.
    pub fn ifunc_variants(&self, resolver: Range<u64>) -> Vec<u64> {
        const MOST_BYTES: u64 = 1 << 16;
        let bytes =
            self.read(resolver.start..resolver.end.min(resolver.start.saturating_add(MOST_BYTES)));
        let (slots, mut addresses) = (LazyCell::new(|| self.own_slots()), Vec::new());
        for instruction in decode(&bytes, resolver.start) {
            let operand = instruction.ip_rel_memory_address();
            addresses.extend(
                match (instruction.is_ip_rel_memory_operand(), instruction.mnemonic()) {
                    (true, Mnemonic::Lea) => Some(operand),
                    (true, Mnemonic::Mov | Mnemonic::Cmove | Mnemonic::Cmovne) => {
                        slots.get(&operand).copied()
                    }
                    (false, Mnemonic::Mov) if self.is_fixed() => instruction.try_immediate(1).ok(),
                    _ => None,
                },
            );
        }
        addresses
    }
}
