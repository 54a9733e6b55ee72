//! Decoding all of a file's code, to learn its functions and every way into them.

mod data;
mod reader;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{CfaRule, X86_64};
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};
use reader::{Findings, Outline, Reader};
use rustc_hash::FxHashMap;

use crate::elf::{Glibc, Image, Segment};
use crate::profile::ElfAddr;
use crate::x86::{self, Fate, decode};

/// How far into a function its opening may reach.
pub const LONGEST_OPENING: u64 = 64;
/// Less code than this is not worth a thread.
const BYTES_FOR_A_THREAD: u64 = 1 << 19;

/// A file's bytes by their addresses.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub image: &'a Image,
    file: &'a [u8],
    /// The segment that stubs can serve.
    pub code: &'a Segment,
}

impl<'a> Text<'a> {
    pub fn of(image: &'a Image, file: &'a [u8]) -> Result<Text<'a>> {
        let code = image.main_code().context("it has no code")?;
        ensure!(code.addresses.end < 1 << 31, "its code lies beyond the first 2 GiB");
        Ok(Text { image, file, code })
    }

    /// All from this address to the end of its segment.
    pub fn from(&self, address: u64) -> &'a [u8] {
        let rest = || {
            let segment =
                self.image.segments.iter().find(|segment| segment.addresses.contains(&address))?;
            let start = segment.offset.0.checked_add(address - segment.addresses.start)? as usize;
            self.file.get(start..)?.get(..(segment.addresses.end - address) as usize)
        };
        rest().unwrap_or_default()
    }

    /// Whether these bytes are anywhere in the file.
    pub fn has(&self, bytes: &[u8]) -> bool {
        memchr::memmem::find(self.file, bytes).is_some()
    }

    pub fn bytes(&self, addresses: Range<u64>) -> &'a [u8] {
        let bytes = self.from(addresses.start);
        &bytes[..bytes.len().min(addresses.end.saturating_sub(addresses.start) as usize)]
    }

    pub fn decoder(&self, addresses: Range<u64>) -> Decoder<'a> {
        decode(self.bytes(addresses.clone()), addresses.start)
    }

    pub fn fate_of_flags(&self, address: u64) -> Fate {
        x86::fate_of_flags(address, |start| decode(self.from(start), start))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Call,
    Jump,
    /// A conditional jump, or what may be an entry of another function's table.
    Branch,
    /// An entry of a table by which the function itself jumps.
    Table,
    /// An instruction takes the address.
    Address,
    /// A word of data, or a constant, is a function's address.
    Word,
    /// An instruction reads the code as data.
    Read,
}

/// One way to reach an address in the code.
#[derive(Clone, Copy)]
pub struct Landing {
    pub to: u32,
    /// The end of the instruction, or 0 for a table.
    pub from: u32,
    pub way: Way,
    /// The instruction ends in a 32-bit distance, which could be changed.
    pub is_long: bool,
}

/// A call or a jump that goes by a slot of the global offset table: directly, or through the PLT.
#[derive(Clone, Copy)]
pub struct Linked {
    pub end: u32,
    pub slot: u32,
    /// What its opcode must become, for it to be direct.
    pub opcode: &'static [u8],
}

#[derive(Clone, Default)]
pub struct Function {
    pub addresses: Range<u64>,
    /// Not all of it decodes as instructions.
    pub is_garbled: bool,
    pub is_handwritten: bool,
    /// Some of what decodes as its instructions may be data.
    pub may_hold_data: bool,
    /// The program reads its bytes, takes its length, or knows an address inside it. A template JIT copies such
    /// code, and a signal handler may ask whether a thread is in it.
    pub is_inspected: bool,
    /// A signal's handler may know whether a fault was in it: its file calls `sigaction`, and takes an address in it.
    pub may_be_known: bool,
    /// It has an indirect jump, other than by a slot of the global offset table.
    pub jumps_by_table: bool,
    /// One of those goes to an address that it works out, from no table that could be read.
    pub has_unread_table: bool,
    pub uses_red_zone: bool,
    pub uses_gs: bool,
    pub calls_counter: bool,
    /// It jumps into the middle of another.
    pub rejoins: bool,
    /// Its last instruction, or code that follows it, goes on into the next.
    pub falls_through: bool,
}

impl Function {
    /// Whether instructions after its opening may be changed.
    pub fn may_be_patched(&self) -> bool {
        !self.may_hold_data && !self.is_inspected
    }

    /// Whether a handler might look for a fault at this instruction. In a running process, nothing of ours stands in
    /// front of the handlers to put a stub's address right.
    pub fn may_be_known_to_fault(&self, instruction: &Instruction) -> bool {
        // A program may protect the pages of its own variables.
        let has_variable =
            instruction.is_ip_rel_memory_operand() && instruction.mnemonic() != Mnemonic::Lea;
        self.may_be_known && (has_variable || x86::may_fault(instruction))
    }

    /// Whether the instruction that ends at this address is one of its own.
    pub fn has_end(&self, end: u32) -> bool {
        self.addresses.contains(&u64::from(end).wrapping_sub(1))
    }
}

#[derive(Default)]
pub struct Survey {
    /// In order of address, and none overlaps another.
    pub functions: Vec<Function>,
    /// In order of `to`. Jumps within a function are left out, unless they lead into its opening.
    landings: Vec<Landing>,
    /// In order of address.
    pub linked: Vec<Linked>,
    /// See [`Image::own_slots`].
    pub own_slots: FxHashMap<u64, u64>,
    /// The words of data and the constants that are addresses inside functions. They may be so by chance.
    pub pointers: Vec<u64>,
    stack_loads: Vec<u64>,
}

/// What the unwind tables know as functions, and the symbols that those say nothing of.
fn bounds(text: Text) -> Vec<Range<u64>> {
    let (cfi, symbols) = (text.image.cfi(), text.image.symbols());
    let unlisted = symbols
        .iter()
        .filter(|symbol| !symbol.guessed && cfi.function_at(symbol.addresses.start).is_none());
    let mut all =
        Vec::from_iter(cfi.functions().chain(unlisted.map(|symbol| symbol.addresses.clone())));
    all.sort_by_key(|function| function.start);
    let (mut reached, end) = (text.code.addresses.start, text.code.addresses.end);
    all.retain(|function| {
        let is_linkage = symbols
            .containing(function.start)
            .is_some_and(|symbol| symbol.name.starts_with('.') || symbol.name.ends_with("@plt"));
        let is_kept = function.start >= reached
            && function.start < function.end
            && function.end <= end
            && !is_linkage;
        reached = if is_kept { function.end } else { reached };
        is_kept
    });
    all
}

/// Reads the functions with these indices, and the gap after each.
fn read_share(outline: &Outline, share: Range<usize>) -> (Vec<Function>, Findings) {
    let (mut reader, mut functions) = (Reader::new(outline), Vec::with_capacity(share.len()));
    for index in share {
        let addresses = outline.functions[index].clone();
        let next = outline.functions.get(index + 1).map_or(0, |next| next.start);
        let mut function = reader.read(addresses.clone());
        // Handwritten code may have neither a symbol nor an unwind entry.
        let gap = reader.read(addresses.end..next);
        function.falls_through |= gap.falls_through && !gap.is_garbled;
        functions.push(function);
    }
    (functions, reader.found)
}

/// Reads all the code, with a thread for each CPU if there is much.
fn read_all(outline: &Outline) -> (Vec<Function>, Findings) {
    let (count, Outline { span, text, .. }) = (outline.functions.len(), outline);
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cpus.min(1 + ((span.end - span.start) / BYTES_FOR_A_THREAD) as usize);
    let each = count.div_ceil(threads).max(1);
    let read = |first: usize| read_share(outline, first..count.min(first + each));
    std::thread::scope(|scope| {
        let mut workers = Vec::new();
        for first in (each..count).step_by(each) {
            workers.push((
                first,
                std::thread::Builder::new().spawn_scoped(scope, move || read(first)),
            ));
        }
        let (mut functions, mut found) = read(0);
        for (first, worker) in workers {
            let (more, findings) = match worker {
                Ok(worker) => {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }
                Err(_) => read(first),
            };
            functions.extend(more);
            found.add(findings);
        }
        let mut reader = Reader::new(outline);
        for segment in &text.image.segments {
            if segment.executable && segment.addresses != text.code.addresses {
                reader.read(segment.addresses.clone());
            }
        }
        found.add(reader.found);
        (functions, found)
    })
}

impl Survey {
    pub fn of(text: Text) -> Survey {
        let (image, all) = (text.image, bounds(text));
        let outline = Outline {
            text,
            span: all.first().map_or(0, |first| first.start)..all.last().map_or(0, |last| last.end),
            functions: all,
            is_fixed: image.is_fixed(),
            own_slots: image.own_slots(),
        };
        let (functions, mut found) = read_all(&outline);
        let mut survey = Survey { functions, ..Survey::default() };
        data::add_tables(&outline, &mut survey, &mut found);
        data::add_pointers(&outline, &survey, &mut found);
        found
            .landings
            .sort_unstable_by_key(|landing| u64::from(landing.to) << 32 | u64::from(landing.from));
        found.linked.sort_by_key(|linked| linked.end);
        (survey.landings, survey.linked) = (found.landings, found.linked);
        (survey.own_slots, survey.stack_loads) = (outline.own_slots, found.stack_loads);
        survey.pointers = found.pointers;
        survey.mark_data(image);
        survey.mark_inspected(&found.inspected, &found.labels);
        if image.imports(Glibc::Sigaction) {
            survey.mark_known(&found.taken);
        }
        survey
    }

    fn mark_data(&mut self, image: &Image) {
        // Both are in order of address.
        let mut listed = image.cfi().functions().peekable();
        for function in &mut self.functions {
            let start = function.addresses.start;
            while listed.next_if(|entry| entry.end <= start).is_some() {}
            function.is_handwritten = listed.peek().is_none_or(|entry| entry.start > start);
        }
        // Only where the compiler has given most functions an unwind entry are the rest not its work.
        let unlisted = self.functions.iter().filter(|function| function.is_handwritten).count();
        let is_telling = 2 * unlisted < self.functions.len();
        let mut landings = self.landings.iter().peekable();
        for function in &mut self.functions {
            let Range { start, end } = function.addresses;
            function.is_handwritten &= is_telling;
            function.may_hold_data = function.is_garbled || function.is_handwritten;
            while let Some(&Landing { to, way, .. }) =
                landings.next_if(|next| u64::from(next.to) < end)
            {
                let is_of_data =
                    way == Way::Read || way == Way::Address && !function.jumps_by_table;
                function.may_hold_data |= is_of_data && u64::from(to) > start;
            }
        }
    }

    fn mark_inspected(&mut self, inspected: &[Range<u64>], labels: &[u64]) {
        for Range { start, end } in inspected {
            let first = self.functions.partition_point(|before| before.addresses.end <= *start);
            let rest = self.functions[first..].iter_mut();
            for function in rest.take_while(|function| function.addresses.start < *end) {
                function.is_inspected = true;
            }
        }
        for &label in labels {
            let Some(index) = self.index_at(label.wrapping_sub(1)) else { continue };
            let Range { start, end } = self.functions[index].addresses;
            // Its end may be only the start of code that has no name, and is of no use without its own start.
            let is_of_use = label < end || self.has_pointer_to(start);
            // The labels of a `switch` or a computed `goto` are only for jumping to.
            let function = &mut self.functions[index];
            function.is_inspected |= is_of_use && !function.jumps_by_table;
        }
    }

    fn mark_known(&mut self, taken: &[u64]) {
        for &address in taken {
            if let Some(index) = self.index_at(address) {
                self.functions[index].may_be_known = true;
            }
        }
    }

    /// Whether the file's code or data has this address as a value.
    pub fn has_pointer_to(&self, address: u64) -> bool {
        let mut landings = self.landings(address..address + 1).iter();
        landings.any(|landing| matches!(landing.way, Way::Address | Way::Word))
    }

    pub fn uses_gs(&self) -> bool {
        self.functions.iter().any(|function| function.uses_gs && !function.may_hold_data)
    }

    /// The index of the function that begins here.
    pub fn index_of(&self, start: u64) -> Option<usize> {
        self.functions.binary_search_by_key(&start, |function| function.addresses.start).ok()
    }

    pub fn index_at(&self, address: u64) -> Option<usize> {
        let index = self
            .functions
            .partition_point(|function| function.addresses.start <= address)
            .checked_sub(1)?;
        self.functions[index].addresses.contains(&address).then_some(index)
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        self.index_at(address).map(|index| &self.functions[index])
    }

    pub fn landings(&self, addresses: Range<u64>) -> &[Landing] {
        let before =
            |address| self.landings.partition_point(|landing| u64::from(landing.to) < address);
        &self.landings[before(addresses.start)..before(addresses.end.max(addresses.start))]
    }

    /// The index of the file's own function that the call or jump which ends here reaches by a slot.
    pub fn linked_function(&self, end: u64) -> Option<usize> {
        let at = self.linked.binary_search_by_key(&end, |linked| linked.end.into()).ok()?;
        self.index_of(*self.own_slots.get(&self.linked[at].slot.into())?)
    }

    /// Whether its code leaves one stack or frame for another, as a coroutine's switch and `__builtin_longjmp` do.
    /// glibc's own code, and the unwinder's, is known by its names.
    pub fn switches_stacks(&self, text: Text) -> bool {
        let image = text.image;
        self.stack_loads.iter().any(|&address| {
            let name = image.symbols().containing(address).map_or("", |symbol| &symbol.name);
            let known =
                ["longjmp", "setcontext", "swapcontext", "_Unwind_", "_dl_", "__start_context"];
            if known.iter().any(|known| name.contains(known)) {
                return false;
            }
            // A function with a frame pointer does this to free an array of variable length.
            let has_frame_pointer = image.cfi().rule_at(ElfAddr(address)).is_some_and(|rule| {
                !matches!(rule.frame, CfaRule::RegisterAndOffset { register: X86_64::RSP, .. })
            });
            let mut rest = text.decoder(address..u64::MAX).into_iter();
            let next = rest.find(|next| !matches!(next.mnemonic(), Mnemonic::Mov | Mnemonic::Lea));
            !has_frame_pointer
                || next.is_some_and(|next| next.flow_control() == FlowControl::IndirectBranch)
        })
    }

    /// Whether it is a piece that the compiler has split off a function. That is jumped to, and never called.
    pub fn is_part(&self, image: &Image, function: &Function) -> bool {
        let start = function.addresses.start;
        if let Some(symbol) = image.symbols().containing(start).filter(|symbol| !symbol.guessed) {
            return symbol.addresses.start != start || symbol.is_part();
        }
        let others =
            self.landings(start..start + 1).iter().filter(|way| !function.has_end(way.from));
        let has = |way| others.clone().any(|landing| landing.way == way);
        let is_framed = image.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry());
        is_framed
            || !has(Way::Call)
                && !has(Way::Address)
                && (has(Way::Branch)
                    || has(Way::Table) && !has(Way::Word) && !has(Way::Jump)
                    || has(Way::Jump) && (function.rejoins || function.uses_red_zone))
    }
}
