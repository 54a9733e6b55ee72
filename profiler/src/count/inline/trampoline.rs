//! Pointing a running process's mcount at the agent's `trampoline.s`, and back.
//!
//! No thread is stopped. An instruction that a thread may be running changes only by its first
//! byte, or behind a [`Shield`]. Each state in between is one that the process can stay
//! in for ever.
//!
//! The trampoline goes over the loader's `_dl_start`, or a static program's `_dl_non_dynamic_init`. Then
//! `_dl_find_object` and `dl_iterate_phdr` are sent through it, so that unwinders find the agent too. Last
//! comes the call inside mcount, which is a harmless `mov` while its operand is written.
//!
//! The agent and its arena are System V segments, because those need no path, descriptor or reply. Threads
//! that arrive together each map a copy, and all but the first unmap theirs before any of its code has run.
//! If the agent can't be mapped, the trampoline gives its thread the name `arcprof!` and the error number for
//! a moment. perf records that even if the process ends at once.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::shield::Shield;
use super::shortcut;
use super::unwinders::{Hook, Redirection};
use crate::count::uprobe::Probes;
use crate::elf::{Glibc, Linking};
use crate::instrument::abi::{Config, EntrySlot, PAGE, Recording, TrampolineParams};
use crate::instrument::agent::{Symbol, symbols};
use crate::profile::ElfAddr;
use crate::target::files::Code;
use crate::target::memory::{Memory, Write};
use crate::target::process;
use crate::target::running::Running;
use crate::target::space::{Mapping, Space};
use crate::x86::{BREAKPOINT, CALL, JUMP, MOVE, RETURN, near};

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
    agent: Code,
    /// Whether mcount is to lead to it.
    pub takes_mcount: bool,
    /// The process waits at its entry, where libc has yet to start.
    pub has_left_loader: bool,
    pub memory: Memory,
    calls: Vec<Call>,
    loader: Option<Return>,
    /// The file that has the function which it replaces, and that function.
    host: (Mapping, ElfAddr),
    start: u64,
    pub slot: u64,
}

fn glibc(space: &Space) -> Result<&Mapping> {
    let mut all = space.mappings().filter(|mapping| {
        // A static program has mcount only if it was built with `-pg`.
        mapping.code.has_mcount()
            || mapping.code.linking == Linking::Static && mapping.code.has_runtime()
    });
    let first = all.next().context("glibc is not in it")?;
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

fn borrowed(writes: &[(u64, impl AsRef<[u8]>)]) -> Vec<Write<'_>> {
    writes.iter().map(|(address, bytes)| (*address, bytes.as_ref())).collect()
}

/// Whether glibc has done with the function that the trampoline replaces.
fn has_started(glibc: &Mapping, memory: &Memory) -> Option<bool> {
    let read = |address| memory.read::<u64>(address).ok();
    // A dynamic program may have a copy of the variable, which libc then uses.
    let variable = match glibc.code.slots_of(Glibc::ProgramName).next() {
        Some(slot) => read(glibc.runtime(slot)?.0)?,
        None => glibc.runtime(ElfAddr(glibc.code.runtime(Glibc::ProgramName)?.start))?.0,
    };
    Some(memory.read::<u8>(read(variable)?).ok()? != 0)
}

/// The end of the page in which glibc's variables end, unless the heap begins there.
fn room_for_slot(tid: u32, glibc: &Mapping) -> Option<u64> {
    let used = glibc.runtime(ElfAddr(glibc.code.segments.last()?.zeroed_end))?.0;
    let end = used.checked_next_multiple_of(PAGE as u64)?;
    let heap = process::Stat::of(tid)?.heap_start()?;
    let slot = end.checked_sub(size_of::<EntrySlot>() as u64)?;
    (slot >= used && !(used..end).contains(&heap)).then_some(slot)
}

impl Trampoline {
    pub fn find(process: &Running, agent: &Code, takes_mcount: bool) -> Result<Trampoline> {
        let (memory, space) = (Memory::open(process.tid)?, &process.space);
        let host = space.mappings().find_map(|mapping| {
            let function = mapping.code.start_up_function()?;
            let start = Some(ElfAddr(function.start))
                .filter(|_| function.end - function.start >= symbols::TRAMPOLINE.size)?;
            Some((mapping.runtime(start)?.0, (mapping.clone(), start)))
        });
        let (start, host) = host.context("its glibc has no start-up code to spare")?;
        let glibc = glibc(space)?;
        let loader = space.mappings().find_map(|mapping| {
            let function = mapping.code.runtime(Glibc::DebugState)?;
            Some(Return::of(mapping, function))
        });
        let mut trampoline = Trampoline {
            is_open: false,
            has_left_loader: false,
            takes_mcount: takes_mcount && glibc.code.has_mcount(),
            agent: agent.clone(),
            calls: calls(glibc)?,
            loader: loader
                .map(|found| found.context("its loader has no room for a jump"))
                .transpose()?,
            host,
            start,
            slot: room_for_slot(process.tid, glibc).context("its variables leave no room")?,
            memory,
        };
        // Another version of arcprof may have its trampoline elsewhere.
        let has_been_used = trampoline.slot().is_ok_and(|slot| slot.entry != 0 || slot.failed != 0);
        for call in &trampoline.calls {
            let [first, operand @ ..]: [u8; 5] = trampoline.memory.read(call.address)?;
            trampoline.is_open |= operand != call.original[1..];
            let is_known = has_been_used
                || operand == call.original[1..]
                || operand == trampoline.branch(call.address, symbols::TRAMPOLINE_MCOUNT)?[1..];
            // A recorder that is killed halfway may leave any operand behind MOVE.
            ensure!(
                first == MOVE || is_known && [CALL, BREAKPOINT].contains(&first),
                "another tool has changed its mcount"
            );
        }
        Ok(trampoline)
    }

    pub fn address_of(&self, label: Symbol) -> u64 {
        self.start + label.offset_in(symbols::TRAMPOLINE)
    }

    fn branch(&self, from: u64, label: Symbol) -> Result<Vec<u8>> {
        near(JUMP, from, self.address_of(label)).context("its loader is too far from mcount")
    }

    fn first_byte(&self, address: u64) -> io::Result<u8> {
        self.memory.read(address)
    }

    /// The start of our agent's build-id.
    fn build(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.agent.build_id[..8])
    }

    /// What a recorder of this build has written, if one has.
    pub fn params(&self) -> Option<TrampolineParams> {
        self.memory
            .read(self.start)
            .ok()
            .filter(|params: &TrampolineParams| params.build == self.build())
    }

    pub fn slot(&self) -> io::Result<EntrySlot> {
        self.memory.read(self.slot)
    }

    /// The error number with which the process has failed to load the agent.
    pub fn failure(&self) -> Option<i32> {
        let (slot, params) = (self.slot().ok()?, self.params()?);
        (slot.entry == 0 && slot.failed == params.recording.agent)
            .then(|| slot.error.wrapping_neg())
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

    /// The write that gives the trampoline's unwind rules to the function that it replaces.
    fn unwind_rules(&self) -> Option<(u64, Vec<u8>)> {
        let (host, function) = &self.host;
        let (place, theirs) = host.code.cfi().plain_rules(function.0)?;
        let (_, ours) = self.agent.cfi().plain_rules(symbols::TRAMPOLINE.address)?;
        let nothing = vec![0; theirs.len().checked_sub(ours.len())?];
        Some((host.runtime(place)?.0, [ours, &nothing].concat()))
    }

    /// Writes the trampoline, and sends the process's unwinders through it.
    pub fn write(&self, process: &Running, recording: Recording, shield: Shield) -> Result<()> {
        let ((host, function), earlier) = (&self.host, self.params());
        let is_untouched = !self.is_open
            && self.memory.read::<[u8; 8]>(self.start)?[..]
                == host.code.read(function.0..function.0 + 8);
        ensure!(earlier.is_some() || is_untouched, "another version of arcprof has been in it");
        let glibc = glibc(&process.space)?;
        let has_started = |_| {
            let has_it = has_started(glibc, &self.memory) == Some(true);
            std::thread::sleep(Duration::from_millis(if has_it { 0 } else { 10 }));
            has_it
        };
        ensure!(
            self.has_left_loader || (0..20).any(has_started),
            "it has not finished starting, or has erased its own name"
        );

        let [find_object, iterate] = earlier.map_or([0; 2], |params| params.lookups);
        let hooks = [
            Hook {
                address: self.address_of(symbols::TRAMPOLINE_FIND_OBJECT),
                original: find_object,
            },
            Hook { address: self.address_of(symbols::TRAMPOLINE_ITERATE_PHDR), original: iterate },
        ];
        let unwinders = Redirection::plan(&process.space, glibc, &self.memory, hooks)?;
        let inner_mcount =
            self.calls.first().map_or(0, |&Call { address, original: [_, distance @ ..] }| {
                (address + 5).wrapping_add_signed(i32::from_le_bytes(distance).into())
            });
        let params = TrampolineParams {
            build: self.build(),
            slot: self.slot,
            inner_mcount,
            code_size: symbols::CODE.size as u32,
            size: symbols::ALL.size as u32,
            own_offset: symbols::TRAMPOLINE.address,
            secret_at: symbols::CONFIG.address + offset_of!(Config, secret) as u64,
            lookups: unwinders.originals,
            recording,
        };
        let head = bytemuck::bytes_of(&params);
        let code = &symbols::TRAMPOLINE.bytes()[size_of_val(&params)..];
        // A thread that comes through meanwhile must not find the new id beside the old secret.
        let (first, id) = head.split_at(head.len() - size_of_val(&recording.agent));
        let (place, rules) =
            self.unwind_rules().context("its unwinder could not get past the inline engine")?;
        let after = |bytes: &[u8]| self.start + bytes.len() as u64;
        let trampoline =
            vec![(self.start, first), (after(head), code), (place, &rules), (after(first), id)];
        let _probes = shield.put_on(process, &glibc.code, &unwinders.calls)?;
        // The kernel may take a while to remove those probes, and would make the old calls until then.
        let mut opcodes = Vec::new();
        for &call in &unwinders.calls {
            let address = glibc.runtime(call).context("its code is mapped only in part")?.0;
            opcodes.push((address, glibc.code.read(call.0..call.0 + 1)));
        }
        self.memory.write_steps(&[trampoline, borrowed(&unwinders.writes), borrowed(&opcodes)])
    }

    /// Puts breakpoints on the calls inside mcount, so that [`Trampoline::open`] loses no call.
    pub fn shield_calls(process: &Running, shield: Shield) -> Result<Option<Probes>> {
        let glibc = &glibc(&process.space)?.code;
        let calls = Vec::from_iter(glibc.inner_calls().flatten().map(|call| ElfAddr(call.ip())));
        shield.put_on(process, glibc, &calls)
    }

    /// Has an agent that gave up for want of room try again.
    pub fn wake(&self, slot: &EntrySlot) -> Result<()> {
        self.memory.write(slot.agent.wrapping_add(symbols::PAUSED.address), &[0])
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
            .map(|call| self.branch(call.address, symbols::TRAMPOLINE_MCOUNT))
            .collect::<Result<_>>()?;
        let mut steps = <[Vec<Write>; 3]>::default();
        for (call, jump) in self.calls.iter().zip(&jumps) {
            let operand = if self.takes_mcount { &jump[1..] } else { &call.original[1..] };
            self.set_operand(&mut steps, (call, operand), !self.takes_mcount)?;
        }
        let to_agent = |exit: &Return| self.branch(exit.address, symbols::TRAMPOLINE_LOADER);
        let jump = self.loader.as_ref().map(to_agent).transpose()?;
        if let Some((loader, jump)) = self.loader.as_ref().zip(jump.as_ref()) {
            steps[0].push((loader.address + 1, &jump[1..]));
            // A uprobe on the loader is on one of these two, and would bypass the jump. It must stay
            // for as long as uprobes get the calls, so these come last.
            steps[2].extend([(loader.address, &jump[..1]), (loader.start(), &loader.prefix)]);
        }
        self.memory.write_steps(&steps)
    }

    /// Once the agent is in, has calls go to it directly, unless glibc is to get them too.
    pub fn take_shortcut(&self, process: &Running) -> Result<()> {
        let slot = self.slot()?;
        let agent = Some(slot.agent)
            .filter(|agent| slot.entry == agent.wrapping_add(symbols::ATTACHED.address));
        let Some(agent) = agent.filter(|_| self.params().is_some()) else { return Ok(()) };
        // A recorder that was killed may have left the shortcut.
        let agent = self.takes_mcount.then_some(agent);
        let writes = shortcut::writes(process, glibc(&process.space)?, &self.memory, agent);
        self.memory.write_steps(&[borrowed(&writes)])
    }

    /// The trampoline and the agent stay, since a thread may be inside them right now. A process that `is_patched` must
    /// go on hearing of its loader, or it could take stubs out of a library while another thread unloads that.
    pub fn close(&self, process: &Running, is_patched: bool) -> Result<()> {
        let slots = shortcut::writes(process, glibc(&process.space)?, &self.memory, None);
        let mut steps = <[Vec<Write>; 3]>::default();
        steps[0].extend(borrowed(&slots));
        for call in &self.calls {
            self.set_operand(&mut steps, (call, &call.original[1..]), true)?;
        }
        // Otherwise the byte is a probe's, or part of a jump that is not ours.
        if let Some(loader) = self.loader.as_ref().filter(|_| !is_patched)
            && self.first_byte(loader.address)? == JUMP
            && (loader.start() == loader.address || self.first_byte(loader.start())? != JUMP)
        {
            steps[2].push((loader.address, &[RETURN]));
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
