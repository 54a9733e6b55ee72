//! Decoding all of a file's code, to learn its functions and every way into them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{Code, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::elf::{Image, Segment};
use crate::profile::ElfAddr;
use crate::x86::decode;
use crate::x86::{CALL, IDLE_PREFIX, JUMP};

/// How far into a function its opening may reach.
pub const LONGEST_OPENING: u64 = 64;
/// Less code than this is not worth a thread.
const BYTES_FOR_A_THREAD: u64 = 1 << 19;
const MOST_TABLE_ENTRIES: usize = 4096;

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
            let segment = self.image.segments.iter().find(|it| it.addresses.contains(&address))?;
            let start = segment.offset.0.checked_add(address - segment.addresses.start)? as usize;
            self.file.get(start..)?.get(..(segment.addresses.end - address) as usize)
        };
        rest().unwrap_or_default()
    }

    /// Whether these bytes are anywhere in the file.
    pub fn has(&self, bytes: &[u8]) -> bool {
        memchr::memmem::find(self.file, bytes).is_some()
    }

    pub fn decoder(&self, addresses: Range<u64>) -> Decoder<'a> {
        let bytes = self.from(addresses.start);
        let length = bytes.len().min(addresses.end.saturating_sub(addresses.start) as usize);
        decode(&bytes[..length], addresses.start)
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
    pub jumps_by_table: bool,
    pub uses_red_zone: bool,
    pub uses_gs: bool,
    pub calls_counter: bool,
    /// It jumps into the middle of another.
    pub rejoins: bool,
    /// Its last instruction, or code that follows it, goes on into the next.
    pub falls_through: bool,
}

pub struct Survey {
    /// In order of address, and none overlaps another.
    pub functions: Vec<Function>,
    /// In order of `to`. Jumps within a function are left out, unless they lead into its opening.
    landings: Vec<Landing>,
    pub linked: Vec<Linked>,
}

/// What the unwind tables know as functions, and the symbols that those say nothing of.
fn bounds(text: Text) -> Vec<Range<u64>> {
    let (cfi, symbols) = (text.image.cfi(), text.image.symbols());
    let unlisted =
        symbols.iter().filter(|it| !it.guessed && cfi.function_at(it.addresses.start).is_none());
    let mut all = Vec::from_iter(cfi.functions().chain(unlisted.map(|it| it.addresses.clone())));
    all.sort_by_key(|it| it.start);
    let (mut reached, end) = (text.code.addresses.start, text.code.addresses.end);
    all.retain(|it| {
        let is_linkage = symbols
            .containing(it.start)
            .is_some_and(|it| it.name.starts_with('.') || it.name.ends_with("@plt"));
        let is_kept = it.start >= reached && it.start < it.end && it.end <= end && !is_linkage;
        reached = if is_kept { it.end } else { reached };
        is_kept
    });
    all
}

struct Reader<'a> {
    text: Text<'a>,
    all: &'a [Range<u64>],
    /// From the first function to the last.
    span: Range<u64>,
    landings: Vec<Landing>,
    linked: Vec<Linked>,
}

impl Reader<'_> {
    fn add(&mut self, to: u64, from: u64, way: Way, is_long: bool) {
        if self.span.contains(&to) {
            self.landings.push(Landing { to: to as u32, from: from as u32, way, is_long });
        }
    }

    fn add_linked(&mut self, it: &Instruction) -> Option<()> {
        let slot_of =
            |it: &Instruction| it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address());
        let (slot, opcode) = match (it.code(), it.len()) {
            (Code::Call_rm64, 6) => (slot_of(it)?, &[IDLE_PREFIX, CALL][..]),
            (Code::Jmp_rm64, 6) => (slot_of(it)?, &[IDLE_PREFIX, JUMP][..]),
            (Code::Call_rel32_64 | Code::Jmp_rel32_64, _) => {
                let to = it.near_branch_target();
                let is_plt = to < self.span.start || to >= self.span.end;
                let mut code =
                    is_plt.then(|| self.text.decoder(to..to.wrapping_add(16)))?.into_iter();
                let jump = code
                    .find(|it| it.code() != Code::Endbr64)
                    .filter(|it| it.code() == Code::Jmp_rm64)?;
                (slot_of(&jump)?, &[][..])
            }
            _ => return None,
        };
        self.linked.push(Linked { end: it.next_ip() as u32, slot: slot.try_into().ok()?, opcode });
        Some(())
    }

    fn is_start(&self, address: u64) -> bool {
        self.all.binary_search_by_key(&address, |it| it.start).is_ok()
    }

    /// A compiler's table holds distances from its own start. Its length is not known, so this may add too many.
    fn add_table(&mut self, table: u64, owner: &Range<u64>) {
        let entries = self.text.from(table).as_chunks().0.iter().take(MOST_TABLE_ENTRIES);
        let span = self.span.clone();
        let targets =
            entries.map(|&entry| table.wrapping_add_signed(i32::from_le_bytes(entry).into()));
        for to in targets.take_while(|to| span.contains(to)) {
            self.add(to, 0, if owner.contains(&to) { Way::Table } else { Way::Branch }, false);
        }
    }

    /// Finds the functions and labels whose addresses are in these words of data, relocations or symbols.
    fn add_words(&mut self, data: &[u8], survey: &Survey) {
        /// The addresses in a table's relocations are so many words apart.
        const STRIDE: usize = 3;
        let words = data.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).enumerate();
        let words = words.filter(|(_, to)| self.span.contains(to));
        let found =
            Vec::from_iter(words.filter_map(|(at, to)| Some((at, to, survey.function_at(to)?))));
        for (index, &(at, to, function)) in found.iter().enumerate() {
            let start = function.addresses.start;
            // A function's start that stands beside a label is likely to be a label too.
            let beside = found[index.saturating_sub(1)..found.len().min(index + 2)].iter();
            let owners =
                beside.filter(|it| it.0.abs_diff(at) <= STRIDE && it.1 != it.2.addresses.start);
            let is_in_table_of = |owner| owners.clone().any(|it| it.2.addresses.start == owner);
            let way = match () {
                () if function.jumps_by_table && is_in_table_of(start) => Way::Table,
                () if to != start => continue,
                () if is_in_table_of(start) || owners.clone().any(|it| it.2.jumps_by_table) => {
                    Way::Branch
                }
                () => Way::Word,
            };
            self.add(to, 0, way, false);
        }
    }

    /// Without relocations, an address in data may be packed or have only 32 bits.
    fn add_unaligned(&mut self, data: &[u8]) {
        for (_, bytes) in data.array_windows().enumerate().filter(|(at, _)| at % 8 != 0) {
            let to = u32::from_le_bytes(*bytes).into();
            if self.span.contains(&to) && self.is_start(to) {
                self.add(to, 0, Way::Word, false);
            }
        }
    }

    fn read(&mut self, addresses: Range<u64>) -> Function {
        let mut function = Function { addresses: addresses.clone(), ..Function::default() };
        let (mut decoder, mut it, mut tables) =
            (self.text.decoder(addresses.clone()), Instruction::default(), Vec::new());
        let rest = addresses.start + LONGEST_OPENING..addresses.end;
        while decoder.can_decode() {
            decoder.decode_out(&mut it);
            function.is_garbled |= it.is_invalid();
            function.uses_gs |= it.segment_prefix() == Register::GS;
            function.uses_red_zone |=
                it.memory_base() == Register::RSP && (it.memory_displacement64() as i64) < 0;
            let flow = it.flow_control();
            if it.mnemonic() != Mnemonic::Nop {
                function.falls_through =
                    matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            }
            if matches!(
                it.op1_kind(),
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
            ) || it.code() == Code::Pushq_imm32
            {
                let value = it.immediate32().into();
                if self.span.contains(&value) && self.is_start(value) {
                    self.add(value, 0, Way::Word, false);
                }
            }
            if matches!(flow, FlowControl::Call | FlowControl::IndirectCall)
                && self.text.image.instrumented
            {
                function.calls_counter |= self.text.image.is_call_of_counter(&it);
            }
            if flow != FlowControl::Next {
                self.add_linked(&it);
            }
            if it.op0_kind() == OpKind::NearBranch64 {
                let way = match flow {
                    FlowControl::Call => Way::Call,
                    FlowControl::UnconditionalBranch => Way::Jump,
                    _ => Way::Branch,
                };
                let to = it.near_branch_target();
                if way != Way::Call && !addresses.contains(&to) {
                    function.rejoins |= !self.is_start(to);
                }
                if !rest.contains(&to) {
                    self.add(
                        to,
                        it.next_ip(),
                        way,
                        it.is_call_near() || it.is_jmp_near() || it.is_jcc_near(),
                    );
                }
            } else if it.is_ip_rel_memory_operand() {
                let (to, is_lea) = (it.ip_rel_memory_address(), it.mnemonic() == Mnemonic::Lea);
                self.add(to, it.next_ip(), if is_lea { Way::Address } else { Way::Read }, false);
                tables.extend(is_lea.then_some(to));
            } else {
                function.jumps_by_table |= flow == FlowControl::IndirectBranch;
            }
        }
        if function.jumps_by_table {
            tables.into_iter().for_each(|table| self.add_table(table, &addresses));
        }
        function
    }
}

impl Survey {
    pub fn of(text: Text) -> Survey {
        let all = &bounds(text)[..];
        let span = all.first().map_or(0, |it| it.start)..all.last().map_or(0, |it| it.end);
        let reader =
            || Reader { text, all, span: span.clone(), landings: Vec::new(), linked: Vec::new() };
        let read = |share: Range<usize>| {
            let mut reader = reader();
            let functions = share.map(|at| {
                // Handwritten code may have neither a symbol nor an unwind entry.
                let gap = reader.read(all[at].end..all.get(at + 1).map_or(0, |next| next.start));
                let function = reader.read(all[at].clone());
                Function {
                    falls_through: function.falls_through || gap.falls_through && !gap.is_garbled,
                    ..function
                }
            });
            (Vec::from_iter(functions), reader.landings, reader.linked)
        };
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let share = all
            .len()
            .div_ceil(cpus.min(1 + ((span.end - span.start) / BYTES_FOR_A_THREAD) as usize))
            .max(1);
        let (mut functions, mut reader) = (Vec::new(), reader());
        std::thread::scope(|scope| {
            let shares = (0..all.len()).step_by(share).map(|at| at..all.len().min(at + share));
            let start = |share: Range<usize>| {
                let own = share.clone();
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || read(own))
                    .map_err(|_| share)
            };
            for worker in Vec::from_iter(shares.map(start)) {
                let joined = worker
                    .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                let (more, landings, linked) = joined.unwrap_or_else(read);
                functions.extend(more);
                reader.landings.extend(landings);
                reader.linked.extend(linked);
            }
        });
        let is_other = |it: &&Segment| it.executable && it.addresses != text.code.addresses;
        text.image
            .segments
            .iter()
            .filter(is_other)
            .for_each(|it| _ = reader.read(it.addresses.clone()));
        // Where the compiler has given most functions an unwind entry, the rest are not its work.
        let is_unlisted =
            |it: &Function| text.image.cfi().function_at(it.addresses.start).is_none();
        if 2 * functions.iter().filter(|it| is_unlisted(it)).count() < functions.len() {
            functions.iter_mut().for_each(|it| it.is_handwritten = is_unlisted(it));
        }
        let mut survey =
            Survey { functions, landings: Vec::new(), linked: std::mem::take(&mut reader.linked) };
        let is_fixed = text.image.segments.iter().all(|it| it.addresses.start != 0);
        for Range { start, end } in text.image.segments.iter().map(|it| it.addresses.clone()) {
            let pieces = [start..end.min(span.start), start.max(span.end)..end];
            for piece in pieces
                .into_iter()
                .map(|it| it.start.next_multiple_of(8)..it.end)
                .filter(|it| !it.is_empty())
            {
                let data = text.from(piece.start);
                let data = &data[..data.len().min((piece.end - piece.start) as usize)];
                reader.add_words(data, &survey);
                if is_fixed {
                    reader.add_unaligned(data);
                }
            }
        }
        reader.landings.sort_unstable_by_key(|it| (it.to, it.from));
        survey.landings = reader.landings;
        survey
    }

    pub fn index_at(&self, address: u64) -> Option<usize> {
        let index =
            self.functions.partition_point(|it| it.addresses.start <= address).checked_sub(1)?;
        self.functions[index].addresses.contains(&address).then_some(index)
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        self.index_at(address).map(|index| &self.functions[index])
    }

    pub fn landings(&self, addresses: Range<u64>) -> &[Landing] {
        let before = |address| self.landings.partition_point(|it| u64::from(it.to) < address);
        &self.landings[before(addresses.start)..before(addresses.end.max(addresses.start))]
    }

    /// Whether some of what decodes as its instructions may be data.
    pub fn may_hold_data(&self, function: &Function) -> bool {
        let is_data = |it: &Landing| {
            it.way == Way::Read || it.way == Way::Address && !function.jumps_by_table
        };
        function.is_garbled
            || function.is_handwritten
            || self
                .landings(function.addresses.start + 1..function.addresses.end)
                .iter()
                .any(is_data)
    }

    /// Whether it is a piece that the compiler has split off a function. That is jumped to, and never called.
    pub fn is_part(&self, image: &Image, function: &Function) -> bool {
        let start = function.addresses.start;
        if let Some(symbol) = image.symbols().containing(start).filter(|it| !it.guessed) {
            return symbol.addresses.start != start
                || symbol.name.split('.').any(|it| it == "cold" || it == "__part");
        }
        let others = self
            .landings(start..start + 1)
            .iter()
            .filter(|it| !function.addresses.contains(&(u64::from(it.from).wrapping_sub(1))));
        let has = |way| others.clone().any(|it| it.way == way);
        let is_framed = image.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry());
        is_framed
            || !has(Way::Call)
                && !has(Way::Address)
                && (has(Way::Branch)
                    || has(Way::Table) && !has(Way::Word) && !has(Way::Jump)
                    || has(Way::Jump) && (function.rejoins || function.uses_red_zone))
    }
}
