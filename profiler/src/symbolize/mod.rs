//! From an address in a file to a function and its source lines.

mod complete;
mod debuginfod;
mod disassemble;
mod dwarf;
mod kernel;
mod lines;

pub use arcprof_demangle::{Style, demangle};
pub use complete::{Completer, Gain, Want, worth_fetching};
pub use debuginfod::{Occasion, Servers};
pub use disassemble::Disassembler;
pub use dwarf::SourceLine;
pub use kernel::{KALLSYMS, Kernel};
pub use lines::Lines;
use rustc_hash::FxHashMap;

use crate::elf::{Image, Symbol};
use crate::profile::{
    Alias, Builder, ElfAddr, Function, FunctionId, Line, Location, LocationId, Module, ModuleId,
};

/// The name of the code that no symbol or unwind table covers.
const UNKNOWN: &str = "[unknown]";

fn inlined_function(module: ModuleId, symbol: String) -> Function {
    Function {
        module,
        name: demangle(&symbol),
        symbol,
        start: ElfAddr(0),
        size: 0,
        instrumented: false,
        chosen_by: Vec::new(),
        aliases: Vec::new(),
        inlined: true,
    }
}

fn aliases_of(image: &Image, function: &Symbol) -> Vec<Alias> {
    let others = image.symbols().names_of(function).filter(|&symbol| symbol != &*function.name);
    others.map(|symbol| Alias { symbol: symbol.into(), name: demangle(symbol) }).collect()
}

/// An instruction in code that has no file.
#[derive(Clone)]
pub struct Named {
    pub symbol: String,
    pub lines: Vec<SourceLine>,
}

impl Named {
    pub fn without_lines(symbol: String) -> Named {
        Named { symbol, lines: Vec::new() }
    }
}

/// What is likely to hold for the next instruction too.
struct LastLocation {
    /// These are all in its function.
    addresses: std::ops::Range<u64>,
    function: FunctionId,
    found: Vec<SourceLine>,
    lines: Vec<Line>,
}

/// Adds one file's functions and locations to a profile.
pub struct Namer<'a> {
    pub image: &'a Image,
    pub module: ModuleId,
    /// Whether the function that begins here is counted, although it does not call mcount.
    is_counted: Box<dyn Fn(u64) -> bool + 'a>,
    /// By their start.
    functions: FxHashMap<Option<u64>, FunctionId>,
    last: Option<LastLocation>,
}

impl<'a> Namer<'a> {
    pub fn new(image: &'a Image, tables: &mut Builder) -> Self {
        Namer::counting(image, image.instrumented, |_| false, tables)
    }

    /// `instrumented` says whether any of the file's functions is counted.
    pub fn counting(
        image: &'a Image,
        instrumented: bool,
        is_counted: impl Fn(u64) -> bool + 'a,
        tables: &mut Builder,
    ) -> Self {
        let module = tables.module(Module {
            path: image.path.clone(),
            build_id: image.build_id.clone(),
            instrumented,
            anchor: instrumented.then(|| image.symbols().init).flatten().unwrap_or_default(),
        });
        Namer {
            image,
            module,
            is_counted: Box::new(is_counted),
            functions: FxHashMap::default(),
            last: None,
        }
    }

    /// `is_callee` says that the function is known to be counted. Callees must come first.
    pub fn function_at(
        &mut self,
        address: ElfAddr,
        is_callee: bool,
        tables: &mut Builder,
    ) -> FunctionId {
        let symbol = self.image.function_at(address);
        let start = symbol.as_ref().map(|symbol| symbol.addresses.start);
        let function = match self.functions.get(&start) {
            Some(&function) => function,
            None => tables.function(self.describe(symbol, is_callee)),
        };
        self.functions.insert(start, function);
        function
    }

    pub fn locate(
        &mut self,
        address: ElfAddr,
        is_callee: bool,
        lines: Vec<SourceLine>,
        tables: &mut Builder,
    ) -> LocationId {
        let function = self.function_at(address, is_callee, tables);
        self.add_location(function, address, lines, tables)
    }

    fn add_location(
        &self,
        function: FunctionId,
        address: ElfAddr,
        lines: Vec<SourceLine>,
        tables: &mut Builder,
    ) -> LocationId {
        let lines = self.add_lines(function, lines, tables);
        tables.location(Location { function, address, lines })
    }

    /// For instructions in order of address, most of which have the function and the lines of the one before.
    pub fn locate_run(
        &mut self,
        addresses: impl Iterator<Item = ElfAddr>,
        source: &mut Lines,
        tables: &mut Builder,
    ) -> Vec<LocationId> {
        let mut locations = Vec::new();
        for address in addresses {
            let found = source.at(self.image, address);
            let last = self.last.take().filter(|last| last.addresses.contains(&address.0));
            let mut last = last.unwrap_or_else(|| LastLocation {
                addresses: address.0..self.image.end_of_same_function(address),
                function: self.function_at(address, false, tables),
                found: Vec::new(),
                lines: Vec::new(),
            });
            if last.found != found {
                (last.lines, last.found) =
                    (self.add_lines(last.function, found.clone(), tables), found);
            }
            let (function, lines) = (last.function, last.lines.clone());
            locations.push(tables.location(Location { function, address, lines }));
            self.last = Some(last);
        }
        locations
    }

    fn add_lines(
        &self,
        function: FunctionId,
        lines: Vec<SourceLine>,
        tables: &mut Builder,
    ) -> Vec<Line> {
        (lines.into_iter())
            .map(|line| Line {
                function: line.inlined.map_or(function, |symbol| {
                    tables.function(inlined_function(self.module, symbol))
                }),
                source: tables.source(line.path),
                number: line.number,
            })
            .collect()
    }

    /// For code that has no file. All of one name is one function, wherever and however often it was made.
    pub fn locate_by_name(&self, named: Named, tables: &mut Builder) -> LocationId {
        let Named { symbol, lines } = named;
        let function =
            tables.function(Function { inlined: false, ..inlined_function(self.module, symbol) });
        self.add_location(function, ElfAddr(0), lines, tables)
    }

    fn describe(&self, symbol: Option<Symbol>, is_callee: bool) -> Function {
        let Some(symbol) = symbol else {
            let name = if self.image.path.starts_with('[') { &self.image.path } else { UNKNOWN };
            return Function {
                instrumented: is_callee,
                inlined: false,
                ..inlined_function(self.module, name.into())
            };
        };
        let aliases = aliases_of(self.image, &symbol);
        let Symbol { name, addresses, .. } = symbol;
        Function {
            aliases,
            start: ElfAddr(addresses.start),
            size: addresses.end - addresses.start,
            instrumented: is_callee
                || (self.is_counted)(addresses.start)
                || self.image.calls_counter(addresses),
            inlined: false,
            ..inlined_function(self.module, name.into())
        }
    }
}
