//! The names in a Go program's `pclntab`. Its runtime needs that table for tracebacks, so `strip` leaves it.

use std::cell::LazyCell;

use object::{Object, ObjectSection};

use super::{Elf, Image, Symbol};
use crate::profile::{ElfAddr, FileOffset};

/// What follows the table's version on x86_64: padding, the least size of an instruction, and that of a pointer.
const SIGNATURE: [u8; 7] = [0xff, 0xff, 0xff, 0, 0, 1, 8];
/// At most this many places with that signature are tried, in a file that does not say where the table is.
const MOST_TRIES: usize = 16;
/// At most this many places that hold its address are tried as `moduledata`. The file's headers have that address too.
const MOST_POINTERS: usize = 64;
const MOST_FUNCTIONS: u64 = 10_000_000;
const LONGEST_NAME: usize = 16 << 10;
/// For all names together, since they may overlap in a damaged file.
const MOST_NAME_BYTES: usize = 256 << 20;
/// Where `minpc`, the address of the first function, is in the runtime's `moduledata`.
const MINPC_OFFSET: u64 = 20 * 8;

/// A table's parts, as offsets from its start.
struct Layout {
    names: usize,
    /// For each function, where it starts and where its record is. One more start ends the last function.
    index: usize,
    records: usize,
    /// The size of each of those numbers. With 4 bytes, starts are not addresses but distances from the first.
    width: usize,
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..width].copy_from_slice(bytes.get(at..)?.get(..width)?);
    Some(u64::from_le_bytes(word))
}

impl Layout {
    fn of(table: &[u8]) -> Option<Layout> {
        if table.get(1..8)? != SIGNATURE {
            return None;
        }
        let offset = |word: usize| {
            number(table, 8 * word, 8).map(|at| at as usize).filter(|&at| at < table.len())
        };
        match table[0] {
            // Go 1.2 to 1.15
            0xfb => Some(Layout { names: 0, index: 16, records: 0, width: 8 }),
            // Go 1.16 and 1.17
            0xfa => {
                Some(Layout { names: offset(3)?, index: offset(7)?, records: offset(7)?, width: 8 })
            }
            // Go 1.18 and 1.19, and Go 1.20 and later
            0xf0 | 0xf1 => {
                Some(Layout { names: offset(4)?, index: offset(8)?, records: offset(8)?, width: 4 })
            }
            _ => None,
        }
    }

    fn start_of(&self, table: &[u8], function: usize) -> Option<u64> {
        number(table, self.index + 2 * function * self.width, self.width)
    }

    fn name_of<'a>(&self, table: &'a [u8], function: usize) -> Option<&'a [u8]> {
        let record = number(table, self.index + (2 * function + 1) * self.width, self.width)?;
        let record = table.get(self.records..)?.get(record as usize..)?;
        let name = table.get(self.names + number(record, self.width, 4)? as usize..)?;
        let length = memchr::memchr(0, &name[..name.len().min(LONGEST_NAME)])?;
        Some(&name[..length])
    }

    /// `base` is added to each start. `None` if anything in the table is wrong.
    fn functions(&self, table: &[u8], base: u64) -> Option<Vec<Symbol>> {
        let (mut functions, mut name_bytes) = (Vec::new(), 0);
        for function in 0..number(table, 8, 8).filter(|&count| count <= MOST_FUNCTIONS)? as usize {
            let start = base.checked_add(self.start_of(table, function)?)?;
            let end = base.checked_add(self.start_of(table, function + 1)?)?;
            let name = self.name_of(table, function)?;
            name_bytes += name.len();
            if end < start || name_bytes > MOST_NAME_BYTES {
                return None;
            }
            if start < end && !name.is_empty() {
                functions.push(Symbol::new(String::from_utf8_lossy(name), start..end));
            }
        }
        Some(functions)
    }
}

impl Image {
    /// The address of the first function of the table at this address. Go 1.26 no longer has it in the table, so it
    /// is taken from `moduledata`, which begins with pointers to the table and to its names.
    fn first_go_function(&self, file: &[u8], table: u64, layout: &Layout) -> Option<u64> {
        // Some linkers leave a pointer zero, and give its value only in the relocation.
        let relocated = LazyCell::new(|| self.own_slots());
        let pointer_at =
            |address: u64| match number(file, self.offset_of(ElfAddr(address))?.0 as usize, 8)? {
                0 => relocated.get(&address).copied(),
                pointer => Some(pointer),
            };
        let first_function = |module: u64| {
            if pointer_at(module.checked_add(8)?)? != table.checked_add(layout.names as u64)? {
                return None;
            }
            pointer_at(module.checked_add(MINPC_OFFSET)?)
        };
        let mut written =
            memchr::memmem::find_iter(file, &table.to_le_bytes()).into_owned().take(MOST_POINTERS);
        written.find_map(|offset| first_function(self.data_address(offset)?)).or_else(|| {
            let mut slots = relocated.iter().filter(|&(_, &target)| target == table);
            slots.find_map(|(&slot, _)| first_function(slot))
        })
    }

    /// Like [`Image::address_of`], for any segment.
    fn data_address(&self, offset: usize) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let FileOffset(start) = segment.offset;
            let address =
                segment.addresses.start.checked_add((offset as u64).checked_sub(start)?)?;
            segment.addresses.contains(&address).then_some(address)
        })
    }

    fn go_functions_at(&self, file: &[u8], offset: usize) -> Option<Vec<Symbol>> {
        let table = file.get(offset..)?;
        let layout = Layout::of(table)?;
        let mut base = 0;
        if layout.width == 4 {
            let first = self.first_go_function(file, self.data_address(offset)?, &layout)?;
            base = first.checked_sub(layout.start_of(table, 0)?)?;
        }
        let functions = layout.functions(table, base)?;
        let code = &self.main_code()?.addresses;
        let is_in_code = code.contains(&functions.first()?.addresses.start)
            && code.contains(&functions.last()?.addresses.start);
        is_in_code.then_some(functions)
    }

    /// None, unless it is written in Go and has no symbol table.
    pub(super) fn stripped_go_functions(&self) -> Vec<Symbol> {
        let read = |elf: &Elf| {
            let file = elf.data();
            let section =
                elf.section_by_name(".gopclntab").and_then(|section| section.file_range());
            // A position-independent program has the table under another name, or amid other data.
            let found =
                memchr::memmem::find_iter(file, &SIGNATURE).filter_map(|at| at.checked_sub(1));
            let found = found.filter(|&offset| Layout::of(&file[offset..]).is_some());
            let places = section.map(|(offset, _)| offset as usize).into_iter().chain(found);
            places.take(MOST_TRIES).find_map(|offset| self.go_functions_at(file, offset))
        };
        if !self.is_go || self.has_symbols() {
            return Vec::new();
        }
        self.with_elf(read).flatten().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(version: u8, words: &[u64], names: &str) -> Vec<u8> {
        let words = words.iter().flat_map(|word| word.to_le_bytes());
        [version].into_iter().chain(SIGNATURE).chain(words).chain(names.bytes()).collect()
    }

    fn read(table: &[u8]) -> Option<Vec<(String, std::ops::Range<u64>)>> {
        let functions = Layout::of(table)?.functions(table, 0)?;
        Some(functions.into_iter().map(|symbol| (symbol.name.into(), symbol.addresses)).collect())
    }

    #[test]
    fn the_tables_of_go_before_1_18_are_read_and_no_cut_one_is() {
        let of_go_1_2 = table(0xfb, &[1, 0x1000, 40, 0x1040, 0x1000, 56], "main.leaf\0");
        let of_go_1_16 =
            table(0xfa, &[1, 0, 104, 0, 0, 0, 64, 0x1000, 24, 0x1040, 0x1000, 2], "x\0main.leaf\0");
        for table in [of_go_1_2, of_go_1_16] {
            assert_eq!(read(&table), Some(vec![("main.leaf".into(), 0x1000..0x1040)]));
            for length in 0..table.len() {
                assert_eq!(read(&table[..length]), None);
            }
        }
    }

    #[test]
    fn a_table_that_is_out_of_order_or_too_long_is_refused() {
        assert_eq!(read(&table(0xfb, &[1, 0x1000, 40, 0xfff, 0x1000, 56], "f\0")), None);
        assert_eq!(read(&table(0xfb, &[u64::MAX, 0x1000, 40, 0x1040, 0x1000, 56], "f\0")), None);
    }
}
