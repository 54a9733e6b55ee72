//! Pointing a running process's mcount at the agent's `trampoline.s`, and back.
//!
//! No thread is stopped. An instruction that a thread may be running changes only by its first
//! byte, and each state in between is one that the process can stay in for ever.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::elf::Linking;
use crate::instrument::abi::{Config, EntrySlot, PAGE, TrampolineParams};
use crate::instrument::agent::{Symbol, TRAMPOLINE_HOST, symbols};
use crate::instrument::x86::{BREAKPOINT, CALL, JUMP, MOVE, RETURN, near};
use crate::profile::ElfAddr;
use crate::target::memory::{Memory, Write};
use crate::target::process;
use crate::target::running::Running;
use crate::target::space::{Mapping, Space};

/// The call inside mcount or `__fentry__`.
struct Call {
    address: u64,
    /// As the file has it.
    original: [u8; 5],
}

/// The `ret` of `_dl_debug_state`, which becomes a jump.
struct Return {
    address: u64,
    /// Old compilers put `rep` before it. We leave that byte alone, since the kernel writes it back
    /// when it removes a uprobe, and it must then be followed by a whole instruction.
    prefix: Vec<u8>,
}

impl Return {
    fn of(loader: &Mapping, function: Range<u64>) -> Option<Return> {
        let Range { start, end } = loader.code.empty_return(function)?;
        let prefix = loader.code.read(start..end - 1);
        Some(Return { address: loader.runtime(ElfAddr(end - 1))?.0, prefix })
    }

    fn start(&self) -> u64 {
        self.address - self.prefix.len() as u64
    }
}

/// Where things are, or would be, in one process.
pub struct Trampoline {
    /// Whether mcount led to it when it was found.
    pub is_open: bool,
    /// The start of our agent's build-id.
    build: u64,
    memory: Memory,
    calls: Vec<Call>,
    loader: Option<Return>,
    code: u64,
    slot: u64,
}

fn glibc(space: &Space) -> Result<&Mapping> {
    let mut all = space.mappings().filter(|mapping| mapping.code.has_mcount());
    let first = all.next().context("glibc's mcount is not in it")?;
    ensure!(all.next().is_none(), "it has two copies of glibc");
    Ok(first)
}

fn calls(glibc: &Mapping) -> Result<Vec<Call>> {
    let call = |call: Option<iced_x86::Instruction>| {
        let at = call?.ip();
        let original = glibc.code.read(at..at + 5).try_into().ok()?;
        Some(Call { address: glibc.runtime(ElfAddr(at))?.0, original })
    };
    glibc.code.inner_calls().map(call).collect::<Option<_>>().context("its mcount is not glibc's")
}

/// Unused text in a file that is never unloaded, or else code that a static program has done with.
fn room_for_code(space: &Space, memory: &Memory, length: u64) -> Option<u64> {
    let is_permanent =
        |it: &&Mapping| it.code.has_mcount() || it.code.runtime("_dl_debug_state").is_some();
    let mut glibc = space.mappings().filter(is_permanent);
    let start_up = |mapping: &Mapping| {
        let symbols = mapping.code.find_symbols(&[TRAMPOLINE_HOST, "__libc_argv"]);
        let place = |name| mapping.runtime(ElfAddr(symbols.get(name)?.start));
        let has_started = memory.read::<u64>(place("__libc_argv")?.0).ok()? != 0;
        let function = symbols.get(TRAMPOLINE_HOST)?;
        (has_started && function.end - function.start >= length)
            .then_some(place(TRAMPOLINE_HOST)?.0)
    };
    let slack = glibc.clone().find_map(|mapping| mapping.slack(length));
    slack.or_else(|| start_up(glibc.find(|it| it.code.linking == Linking::Static)?))
}

/// The end of the page in which glibc's variables end, unless the heap begins there.
fn room_for_slot(tid: u32, glibc: &Mapping) -> Option<u64> {
    let used = glibc.runtime(ElfAddr(glibc.code.segments.last()?.zeroed_end))?.0;
    let end = used.checked_next_multiple_of(PAGE as u64)?;
    let heap = process::heap_start(tid)?;
    let slot = end.checked_sub(size_of::<EntrySlot>() as u64)?;
    (slot >= used && !(used..end).contains(&heap)).then_some(slot)
}

impl Trampoline {
    pub fn find(process: &Running, build: u64) -> Result<Trampoline> {
        let memory = Memory::open(process.tid)?;
        let (space, length) =
            (&process.space, symbols::TRAMPOLINE.bytes().len() + size_of::<TrampolineParams>());
        let glibc = glibc(space)?;
        let loader = space.mappings().find_map(|mapping| {
            let function = mapping.code.runtime("_dl_debug_state")?;
            Some(Return::of(mapping, function))
        });
        let mut trampoline = Trampoline {
            is_open: false,
            build,
            calls: calls(glibc)?,
            loader: loader.map(|it| it.context("its loader has no room for a jump")).transpose()?,
            code: room_for_code(space, &memory, length as u64)
                .context("its code leaves no room")?,
            slot: room_for_slot(process.tid, glibc).context("its variables leave no room")?,
            memory,
        };
        for call in &trampoline.calls {
            let [first, operand @ ..]: [u8; 5] = trampoline.memory.read(call.address)?;
            trampoline.is_open |= operand != call.original[1..];
            let is_known = operand == call.original[1..]
                || operand == trampoline.branch(call.address, symbols::TRAMPOLINE)?[1..];
            // A recorder that is killed halfway may leave any operand behind MOVE.
            ensure!(
                first == MOVE || is_known && [CALL, BREAKPOINT].contains(&first),
                "another tool has changed its mcount"
            );
        }
        Ok(trampoline)
    }

    fn branch(&self, from: u64, symbol: Symbol) -> Result<Vec<u8>> {
        let to = self.code + symbol.offset_in(symbols::TRAMPOLINE);
        near(JUMP, from, to).context("the room in its code is too far from mcount")
    }

    fn first_byte(&self, address: u64) -> io::Result<u8> {
        self.memory.read(address)
    }

    fn params_address(&self) -> u64 {
        self.code + symbols::TRAMPOLINE.bytes().len() as u64
    }

    /// All but the segments and the secret.
    fn blank_params(&self) -> TrampolineParams {
        let Call { address, original: [_, distance @ ..] } = self.calls[0];
        TrampolineParams {
            slot: self.slot,
            original: (address + 5).wrapping_add_signed(i32::from_le_bytes(distance).into()),
            code_size: symbols::CODE.size,
            size: symbols::ALL.size,
            arrive: symbols::ARRIVE.address,
            secret_at: symbols::CONFIG.address + offset_of!(Config, secret) as u64,
            build: self.build,
            secret: 0,
            arena: 0,
            agent: 0,
        }
    }

    /// What a recorder of this build has written, if one has.
    pub fn params(&self) -> Option<TrampolineParams> {
        let params: TrampolineParams = self.memory.read(self.params_address()).ok()?;
        (TrampolineParams { secret: 0, arena: 0, agent: 0, ..params } == self.blank_params())
            .then_some(params)
    }

    pub fn slot(&self) -> io::Result<EntrySlot> {
        self.memory.read(self.slot)
    }

    /// Whether a uprobe or a debugger has a breakpoint where we would write.
    pub fn is_probed(&self) -> bool {
        let mut places = self.calls.iter().map(|call| call.address).chain(self.loader_entry());
        places.any(|address| self.first_byte(address).is_ok_and(|byte| byte == BREAKPOINT))
    }

    /// The byte that a uprobe on the loader would replace, which would bypass our jump.
    pub fn loader_entry(&self) -> Option<u64> {
        self.loader.as_ref().map(Return::start)
    }

    /// Writes the trampoline, which names these segments.
    pub fn write(&self, secret: u64, arena: u32, agent: u32) -> Result<()> {
        let is_new = self.params().is_none();
        ensure!(!is_new || !self.is_open, "another version of arcprof has been in it");
        let params =
            TrampolineParams { secret, arena: arena + 1, agent: agent + 1, ..self.blank_params() };
        let bytes = [symbols::TRAMPOLINE.bytes(), bytemuck::bytes_of(&params)].concat();
        // A thread that comes through meanwhile must not find the new id beside the old secret.
        let (first, id) = bytes.split_at(bytes.len() - size_of_val(&params.agent));
        self.memory.write_steps(&[vec![(self.code, first), (self.code + first.len() as u64, id)]])
    }

    /// Has an agent that gave up for want of room try again.
    pub fn wake(&self, slot: &EntrySlot) -> Result<()> {
        let base = slot.entry.wrapping_sub(symbols::ATTACHED.address);
        self.memory.write(base.wrapping_add(symbols::PAUSED.address), &[0])
    }

    /// Adds to three steps the writes that give a call this operand.
    fn set_operand<'b>(
        &self,
        [before, during, after]: &mut [Vec<Write<'b>>; 3],
        (call, operand): (&Call, &'b [u8]),
        keeps_breakpoint: bool,
    ) -> io::Result<()> {
        let [first, now @ ..]: [u8; 5] = self.memory.read(call.address)?;
        let (changes, is_probed) = (now != operand, first == BREAKPOINT);
        before.extend((changes && !is_probed).then_some((call.address, &[MOVE][..])));
        during.extend(changes.then_some((call.address + 1, operand)));
        let needs_opcode = if is_probed { !keeps_breakpoint } else { changes || first != CALL };
        after.extend(needs_opcode.then_some((call.address, &[CALL][..])));
        Ok(())
    }

    /// While a call's operand is written, the call is skipped and so counted by nobody. But if it has
    /// a breakpoint, the kernel goes on making the old call until the new one is complete.
    pub fn open(&self) -> Result<()> {
        let jumps: Vec<_> = self
            .calls
            .iter()
            .map(|call| self.branch(call.address, symbols::TRAMPOLINE))
            .collect::<Result<_>>()?;
        let mut steps = <[Vec<Write>; 3]>::default();
        for (call, jump) in self.calls.iter().zip(&jumps) {
            self.set_operand(&mut steps, (call, &jump[1..]), false)?;
        }
        let to_agent = |it: &Return| self.branch(it.address, symbols::TRAMPOLINE_LOADER);
        let jump = self.loader.as_ref().map(to_agent).transpose()?;
        if let Some((loader, jump)) = self.loader.as_ref().zip(jump.as_ref()) {
            steps[0].push((loader.address + 1, &jump[1..]));
            // A uprobe on the loader is on one of these two, and would bypass the jump. It must stay
            // for as long as uprobes get the calls, so these come last.
            steps[2].extend([(loader.address, &jump[..1]), (loader.start(), &loader.prefix)]);
        }
        self.memory.write_steps(&steps)
    }

    /// The trampoline and the agent stay, since a thread may be inside them right now.
    pub fn close(&self) -> Result<()> {
        let mut steps = <[Vec<Write>; 3]>::default();
        for call in &self.calls {
            self.set_operand(&mut steps, (call, &call.original[1..]), true)?;
        }
        if let Some(loader) = &self.loader {
            // An earlier arcprof may have put its jump over the prefix, and its operand over the `ret`.
            if self.first_byte(loader.start())? == JUMP {
                steps[1].push((loader.start(), &[RETURN]));
            }
            if ![RETURN, BREAKPOINT].contains(&self.first_byte(loader.address)?) {
                steps[2].push((loader.address, &[RETURN]));
            }
        }
        self.memory.write_steps(&steps)
    }
}

/// Fails if the process's mcount does not call what its file says, so that a probe there sees nothing.
pub fn check_mcount(process: &Running) -> Result<()> {
    let Ok(memory) = Memory::open(process.tid) else { return Ok(()) };
    let glibcs = process.space.mappings().filter(|mapping| mapping.code.has_mcount());
    for Call { address, original } in glibcs.flat_map(calls).flatten() {
        let now: [u8; 5] = memory.read(address)?;
        ensure!(now == original || now[0] == BREAKPOINT, "another tool has changed its mcount");
    }
    Ok(())
}

/// Takes the uprobe engine's probe out of this one process's mcount.
pub fn unprobe(process: &Running) -> Result<()> {
    let glibc = glibc(&process.space)?;
    let place = glibc.code.mcount_probe().and_then(|place| Some((place.0, glibc.runtime(place)?)));
    let (linked, address) = place.context("its mcount is not glibc's")?;
    Memory::open(process.tid)?.write(address.0, &glibc.code.read(linked..linked + 1))
}
