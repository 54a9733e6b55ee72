//! The rows of gprof's text: functions, or the lines in them. Each runs up to the next.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use super::{Program, Settings};
use crate::elf::{code_address, described_code, is_code};
use crate::format::gmon::is_misread;
use crate::profile::ElfAddr;
use crate::symbolize::{Lines, SourceLine, Style};

#[derive(Clone, Default, PartialEq)]
pub struct Source {
    pub path: String,
    pub line: u32,
}

#[derive(Default)]
pub struct Row {
    pub address: u64,
    pub symbol: String,
    pub is_static: bool,
    /// It is a later line of the function before it.
    pub is_line: bool,
    /// It stands for an object file of `-R`'s map.
    pub is_file: bool,
    /// Its function's place in the symbol table.
    pub order: usize,
    /// Known only after [`Table::find_sources`].
    pub source: Option<Source>,
    style: Style,
    name: OnceCell<String>,
}

impl Row {
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| self.style.apply(&self.symbol))
    }
}

pub struct Table {
    /// In order of address.
    pub rows: Vec<Row>,
}

/// The symbols that gprof takes, and the local functions that it drops for their names.
fn rows_of(file: &object::File, only_functions: bool) -> Vec<Row> {
    // MiniDebugInfo leaves out the symbols that the program exports.
    let symbols =
        if file.symbol_table().is_some() { file.symbols() } else { file.dynamic_symbols() };
    let rows = symbols.enumerate().filter_map(|(order, symbol)| {
        let is_code = is_code(&file.section_by_index(symbol.section_index()?).ok()?);
        let is_function =
            matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 15 == elf::STT_FUNC);
        let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
        let dot = if described_code(file, &symbol).is_some() { "." } else { "" };
        let is_taken = match symbol.kind() {
            SymbolKind::Text => is_function,
            _ if only_functions => false,
            SymbolKind::Unknown if symbol.is_weak() => true,
            SymbolKind::Unknown | SymbolKind::Data => {
                is_code && (symbol.is_global() || !(is_misread(&name) || name.contains('$')))
            }
            _ => false,
        };
        (is_taken && !name.is_empty()).then(|| Row {
            address: code_address(file, &symbol),
            symbol: [dot, &name].concat(),
            is_static: symbol.is_local(),
            order,
            ..Row::default()
        })
    });
    rows.collect()
}

fn source_of(line: SourceLine) -> Option<Source> {
    (line.number != 0).then_some(Source { path: line.path, line: line.number })
}

impl Table {
    fn new(mut rows: Vec<Row>, settings: &Settings) -> Result<Table> {
        rows.retain(|row| !(settings.no_static && row.is_static));
        // Of the aliases at an address, the first in this order is the one that gprof shows.
        rows.sort_by_cached_key(|row| {
            let underscores = row.symbol.bytes().take(2).take_while(|&byte| byte == b'_').count();
            (row.address, row.is_static, row.is_static && is_misread(&row.symbol), underscores)
        });
        rows.dedup_by_key(|row| row.address);
        ensure!(!rows.is_empty(), "it has no symbols\n  Name the program as it was before strip.");
        rows.iter_mut().for_each(|row| row.style = settings.style);
        Ok(Table { rows })
    }

    pub fn of_program(program: &Program, settings: &Settings) -> Result<Table> {
        let (mut rows, mut has_table) = (Vec::new(), false);
        program.image.with_symbol_tables(|file| {
            has_table |= file.symbol_table().is_some();
            rows.splice(0..0, rows_of(file, settings.only_functions));
        });
        Table::new(if has_table { rows } else { Vec::new() }, settings)
            .with_context(|| format!("cannot read the program {}", program.name))
    }

    /// Each symbol is an address, a name, and whether it is local.
    pub fn of_symbols<'a>(
        symbols: impl IntoIterator<Item = (u64, &'a str, bool)>,
        settings: &Settings,
    ) -> Result<Table> {
        let rows = symbols.into_iter().enumerate().map(|(order, (address, name, is_static))| Row {
            address,
            symbol: name.into(),
            is_static,
            order,
            ..Row::default()
        });
        Table::new(rows.collect(), settings)
    }

    pub fn find(&self, address: u64) -> Option<usize> {
        self.rows.partition_point(|row| row.address <= address).checked_sub(1)
    }

    /// The row that starts the function at an address.
    pub fn find_function(&self, address: u64) -> Option<usize> {
        self.rows[..=self.find(address)?].iter().rposition(|row| !row.is_line)
    }

    pub fn addresses(&self, row: usize) -> Range<u64> {
        self.rows[row].address..self.rows.get(row + 1).map_or(u64::MAX, |next| next.address)
    }

    pub fn find_sources(&mut self, program: &Program, lines: &mut Lines, only_static: bool) {
        for row in self.rows.iter_mut().filter(|row| row.is_static || !only_static) {
            let innermost = lines.at(&program.image, ElfAddr(row.address)).into_iter().next();
            row.source = innermost.and_then(source_of);
        }
    }

    /// Starts a row wherever the source line changes, in the functions that are wanted.
    pub fn split(&mut self, program: &Program, lines: &mut Lines, wanted: impl Fn(usize) -> bool) {
        let mut added = Vec::new();
        for (index, function) in self.rows.iter().enumerate().filter(|&(index, _)| wanted(index)) {
            let mut last = None;
            for address in program.instruction_starts(self.addresses(index)) {
                let innermost = lines.at(&program.image, ElfAddr(address)).into_iter().next();
                let Some(mut line) = innermost.filter(|line| line.number != 0) else { continue };
                let here = (line.inlined.take(), source_of(line));
                if last.replace(here.clone()).as_ref() != Some(&here) && address != function.address
                {
                    added.push(Row {
                        address,
                        symbol: here.0.unwrap_or_else(|| function.symbol.clone()),
                        is_line: true,
                        order: function.order,
                        source: here.1,
                        style: function.style,
                        ..Row::default()
                    });
                }
            }
        }
        self.rows.extend(added);
        self.rows.sort_by_key(|row| row.address);
    }
}
