//! Which function holds an address.

use std::ops::Range;

use bstr::ByteSlice;
use iced_x86::{Instruction, Mnemonic, Register};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Image, code_address, is_code, is_counter, plt};
use crate::profile::ElfAddr;

#[derive(Clone)]
pub struct Symbol {
    pub name: Box<str>,
    pub addresses: Range<u64>,
    /// The file gave no size, so `addresses` runs to the next symbol and may cover too much.
    pub guessed: bool,
}

impl Symbol {
    pub(super) fn new(name: impl Into<Box<str>>, addresses: Range<u64>) -> Symbol {
        Symbol { name: name.into(), addresses, guessed: false }
    }

    pub fn is_in_plt(&self) -> bool {
        self.name.starts_with(".plt") || self.name.ends_with("@plt")
    }

    /// Whether it is no function of its own, but a PLT stub or code that a compiler has split off.
    pub fn is_part(&self) -> bool {
        self.name.ends_with("@plt")
            || self.name.starts_with('.')
            || self.name.split('.').skip(1).any(|suffix| matches!(suffix, "cold" | "__part"))
    }
}

#[derive(Default)]
pub struct Symbols {
    /// One for each address, in order.
    sorted: Vec<Symbol>,
    /// The other names of those, each with its address, in order.
    aliases: Vec<(u64, Box<str>)>,
    /// The slots and stubs through which this file calls mcount.
    pub(super) counter_targets: Vec<u64>,
    /// `_init`, which no program's own function shares.
    pub init: Option<ElfAddr>,
}

/// Among aliases, the least of these is the name that people know.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_guessed: bool,
    underscores: u8,
    is_local: bool,
    length: u16,
}

fn functions(elf: &object::File, found: &mut Vec<(Rank, Symbol)>) {
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        if !matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown) {
            continue;
        }
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        let (Some(section), Ok(name)) = (section, symbol.name_bytes()) else { continue };
        // Assembly often leaves out the type, and so does clang for a part of a function. Assembly's
        // local labels are no functions, and have no size.
        let is_untyped = symbol.kind() == SymbolKind::Unknown
            && is_code(&section)
            && (symbol.is_global() || symbol.size() > 0);
        let (start, guessed) = (code_address(elf, &symbol), symbol.size() == 0);
        let end = if guessed {
            section.address().saturating_add(section.size())
        } else {
            start.saturating_add(symbol.size())
        };
        if (symbol.kind() == SymbolKind::Text || is_untyped) && start < end && !name.is_empty() {
            let unversioned = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
            let name = &*unversioned.to_str_lossy();
            // mold has symbols for its PLT entries.
            let entry = name.strip_suffix("$plt").or(name.strip_suffix("$pltgot"));
            let entry = entry.map(|target| format!("{target}@plt"));
            let name = entry.as_deref().unwrap_or(name);
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
            let length = name.len().min(u16::MAX.into()) as u16;
            let rank = Rank {
                is_guessed: guessed,
                underscores: underscores.min(255) as u8,
                is_local: symbol.is_local(),
                length,
            };
            found.push((rank, Symbol { name: name.into(), addresses: start..end, guessed }));
        }
    }
}

impl Symbols {
    pub(super) fn read(image: &Image) -> Symbols {
        let mut found = Vec::new();
        image.with_symbol_tables(|elf| functions(elf, &mut found));
        let of_go = image.stripped_go_functions().into_iter();
        found.extend(of_go.map(|symbol| (Rank::default(), symbol)));
        let mut symbols = Symbols::default();
        symbols.extend(found);
        symbols.init = symbols.named("_init").map(|init| ElfAddr(init.addresses.start));

        let (slots, stubs) = image.with_elf(|elf| plt::read(elf, &symbols)).unwrap_or_default();
        let is_counter = |name: &str| is_counter(name.trim_end_matches("@plt"));
        let slots = slots.into_iter().filter(|(_, name)| is_counter(name)).map(|(slot, _)| slot);
        let entries = stubs.iter().filter(|stub| is_counter(&stub.name));
        let own = image.counters();
        let starts = entries.map(|stub| stub.addresses.clone()).chain(own).map(|place| place.start);
        symbols.counter_targets = slots.chain(starts).collect();

        let mut more = stubs;
        if image.path == "[vdso]" {
            // Its exported functions only jump to the nameless ones that do the work.
            more.extend(symbols.sorted.iter().filter_map(|symbol| {
                let body = image.cfi().function_at(image.jump_target(symbol.addresses.clone())?)?;
                Some(Symbol::new(symbol.name.clone(), body.addresses))
            }));
        }
        let known = std::mem::take(&mut symbols.sorted).into_iter().chain(more);
        let rank = |symbol: &Symbol| Rank { is_guessed: symbol.guessed, ..Rank::default() };
        symbols.extend(known.map(|symbol| (rank(&symbol), symbol)).collect());
        symbols
    }

    fn extend(&mut self, mut found: Vec<(Rank, Symbol)>) {
        found.sort_by_cached_key(|(rank, symbol)| (symbol.addresses.start, *rank));
        found.dedup_by(|(_, alias), (_, kept)| {
            let start = alias.addresses.start;
            if start == kept.addresses.start && alias.name != kept.name {
                self.aliases.push((start, std::mem::take(&mut alias.name)));
            }
            start == kept.addresses.start
        });
        self.aliases.sort_unstable();
        self.aliases.dedup();
        for (_, symbol) in found {
            match self.sorted.last_mut() {
                Some(last) if last.guessed => {
                    last.addresses.end = last.addresses.end.min(symbol.addresses.start);
                }
                // With -fbasic-block-sections, even the call of mcount may be in such a part.
                Some(last)
                    if symbol
                        .name
                        .strip_prefix(&*last.name)
                        .is_some_and(|rest| rest.starts_with(".__part.")) =>
                {
                    last.addresses.end = symbol.addresses.end;
                    continue;
                }
                // A label inside a function.
                Some(last) if symbol.guessed && symbol.addresses.start < last.addresses.end => {
                    continue;
                }
                _ => {}
            }
            self.sorted.push(symbol);
        }
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        self.sorted.iter().find(|symbol| &*symbol.name == name)
    }

    /// The name that reports show for a function, and then its others.
    pub fn names_of<'a>(&'a self, symbol: &'a Symbol) -> impl Iterator<Item = &'a str> {
        let start = symbol.addresses.start;
        let rest = &self.aliases[self.aliases.partition_point(|&(address, _)| address < start)..];
        let aliases =
            rest.iter().take_while(move |&&(address, _)| address == start).map(|(_, name)| &**name);
        [&*symbol.name].into_iter().chain(aliases)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol> {
        self.sorted.iter()
    }

    pub fn containing(&self, address: u64) -> Option<&Symbol> {
        let after = self.sorted.partition_point(|symbol| symbol.addresses.start <= address);
        self.sorted[..after].last().filter(|symbol| symbol.addresses.contains(&address))
    }
}

impl Image {
    /// The function at an address. Where only the unwind tables know of it, it is named for its
    /// start, and never after a neighbour.
    pub fn function_at(&self, ElfAddr(address): ElfAddr) -> Option<Symbol> {
        let symbols = self.symbols();
        let symbol = symbols.containing(address);
        if symbol.is_some_and(|symbol| !symbol.guessed) {
            return symbol.cloned();
        }
        let Some(bounds) = self.cfi().function_at(address) else {
            // makecontext returns to a function's first byte, which has no call before it.
            let next = || symbols.containing(address.checked_add(1)?);
            return symbol.or_else(next).cloned();
        };
        let start = bounds.addresses.start;
        if bounds.is_signal_return {
            return Some(Symbol::new("[signal]", bounds.addresses));
        }
        let named = symbol.filter(|symbol| symbol.addresses.start >= start);
        let outer = || {
            symbols
                .containing(start)
                .filter(|outer| outer.addresses.contains(&address) && !outer.guessed)
        };
        named
            .or_else(outer)
            .cloned()
            .or_else(|| Some(Symbol::new(format!("{}+{start:#x}", self.name()), bounds.addresses)))
    }

    /// An address up to which [`Image::function_at`] gives what it gives here.
    pub fn end_of_same_function(&self, address: ElfAddr) -> u64 {
        let symbols = &self.symbols().sorted;
        let next =
            symbols.get(symbols.partition_point(|symbol| symbol.addresses.start <= address.0));
        let function =
            self.function_at(address).map_or(address.0, |function| function.addresses.end);
        let listed = self.cfi().function_at(address.0).map(|entry| entry.addresses.end);
        let end = listed.map_or(function, |end| end.min(function));
        next.map_or(end, |next| next.addresses.start.min(end))
    }

    /// Where a program's `main` is: what its entry point passes first to `__libc_start_main`.
    fn main_address(&self) -> Option<u64> {
        let start = self.instructions(self.entry_point..u64::MAX);
        let call = start.iter().position(|instruction| instruction.mnemonic() == Mnemonic::Call)?;
        let sets_argument = |instruction: &&Instruction| {
            matches!(instruction.op0_register(), Register::RDI | Register::EDI)
        };
        let load = start[..call].iter().rfind(sets_argument)?;
        match (load.mnemonic(), load.is_ip_rel_memory_operand()) {
            (Mnemonic::Lea, true) => Some(load.ip_rel_memory_address()),
            (Mnemonic::Mov, true) => self.own_slots().get(&load.ip_rel_memory_address()).copied(),
            (Mnemonic::Mov, false) if self.is_fixed() => load.try_immediate(1).ok(),
            _ => None,
        }
    }

    /// Whether neither symbols nor unwind tables say where its own functions are. A program has the entries of the
    /// C library's start-up code in any case, so there `main` decides.
    pub fn has_no_known_functions(&self) -> bool {
        let is_known = |address| {
            self.function_at(ElfAddr(address))
                .is_some_and(|function| !function.guessed && !function.is_part())
        };
        let is_in_code =
            |address: &u64| self.main_code().is_some_and(|code| code.addresses.contains(address));
        let main = self.interpreter.as_ref().and_then(|_| self.main_address()).filter(is_in_code);
        let is_entry_of_plt =
            |address| self.symbols().containing(address).is_some_and(Symbol::is_part);
        if let Some(main) = main.filter(|&main| !is_entry_of_plt(main)) {
            return !is_known(main) && self.symbols().containing(main).is_none();
        }
        // A library of data alone still has this much of the compiler's start-up code.
        const START_UP_BYTES: u64 = 256;
        let text_bytes =
            self.with_elf(|elf| elf.section_by_name(".text").map_or(0, |text| text.size()));
        if text_bytes.is_some_and(|bytes| bytes <= START_UP_BYTES) {
            return false;
        }
        let symbols = self.symbols().iter().map(|symbol| symbol.addresses.start);
        !symbols.chain(self.cfi().functions().map(|function| function.start)).any(is_known)
    }

    /// Whether the address is in glibc's mcount, or in this file's stub for it.
    pub fn is_counting(&self, ElfAddr(address): ElfAddr) -> bool {
        let is_stub =
            |stub: &Symbol| self.symbols().counter_targets.contains(&stub.addresses.start);
        self.counters().any(|counter| counter.contains(&address))
            || self.instrumented && self.symbols().containing(address).is_some_and(is_stub)
    }
}
