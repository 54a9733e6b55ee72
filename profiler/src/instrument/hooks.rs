//! Sending glibc's own profiling, exec and loader functions to the agent.
//!
//! Code is patched only before any thread can be in it: at a program's start, or as it is loaded.
//!
//! In a program that drives glibc's profiler itself, that profiler's functions stay whole. The call inside
//! mcount is patched instead, to a hook that counts and then goes on to glibc.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result};

use super::abi::{self, Originals, PAGE, Patch, THUNK_BYTES};
use super::agent::{self, Symbol, symbols};
use super::lookups;
use super::thunks::{self, Blocks, Duties};
use crate::elf::{AGENT, Glibc, Linking};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::memory;
use crate::target::space::{Mapping, Space, Update};
use crate::x86::{BREAKPOINT, CALL, FAR_JUMP, JUMP, MOVE, near};

/// Functions that the agent replaces whole. A preloaded agent has most of them by name already,
/// but not for a library that was opened with `RTLD_DEEPBIND`.
const COUNTERS: [(Glibc, Symbol); 2] =
    [(Glibc::Mcount, symbols::STATIC_MCOUNT), (Glibc::Fentry, symbols::STATIC_FENTRY)];
/// Likewise. Each has a field of [`Originals`], for a program that needs glibc's too.
const CONTROLS: [(Glibc, Symbol, usize); 3] = [
    (Glibc::Moncontrol, symbols::MONCONTROL, offset_of!(Originals, moncontrol)),
    (Glibc::Monstartup, symbols::MONSTARTUP, offset_of!(Originals, monstartup)),
    (Glibc::Mcleanup, symbols::MCLEANUP, offset_of!(Originals, mcleanup)),
];

/// Each is jumped to from one `vfork`. An old libpthread has its own, and so has a second libc.
const VFORK_HOOKS: [Symbol; 2] = [symbols::VFORK_0, symbols::VFORK_1];

struct Plan<'a> {
    /// A thread of the process.
    tid: u32,
    agent: &'a Mapping,
    base: u64,
    blocks: &'a mut Blocks,
    duties: Duties,
    patches: Vec<Patch>,
    /// How many of the `VFORK_HOOKS` are taken.
    vforks: usize,
}

impl Plan<'_> {
    fn push(
        &mut self,
        pages: Range<u64>,
        protection: i32,
        address: u64,
        bytes: &[u8],
    ) -> Option<()> {
        let mut patch = Patch {
            address,
            length: bytes.len() as u32,
            protection: protection as u32,
            mapping_start: pages.start,
            mapping_bytes: pages.end - pages.start,
            ..Patch::default()
        };
        patch.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.patches.push(patch);
        Some(())
    }

    fn push_code(&mut self, mapping: &Mapping, address: u64, bytes: &[u8]) -> Option<()> {
        let is_writable =
            mapping.code.segments.iter().any(|segment| segment.executable && segment.writable);
        let protection =
            libc::PROT_READ | libc::PROT_EXEC | (libc::PROT_WRITE * i32::from(is_writable));
        self.push(mapping.addresses.clone(), protection, address, bytes)
    }

    /// Sets the word at this offset in the agent's [`Originals`].
    fn set_original(&mut self, offset: usize, value: u64) -> Option<()> {
        let variable = self.base + symbols::ORIGINALS.address + offset as u64;
        let page = variable & !(PAGE as u64 - 1);
        let read_write = libc::PROT_READ | libc::PROT_WRITE;
        self.push(page..page + PAGE as u64, read_write, variable, &value.to_le_bytes())
    }

    fn jump(&mut self, mapping: &Mapping, function: Range<u64>, to: u64) -> Option<()> {
        let from = mapping.runtime(ElfAddr(function.start))?.0;
        let jump = near(JUMP, from, to).unwrap_or([&FAR_JUMP[..], &to.to_le_bytes()].concat());
        if jump.len() as u64 > mapping.code.room_at(function) {
            return None;
        }
        self.push_code(mapping, from, &jump)
    }

    fn replace(&mut self, mapping: &Mapping, name: Glibc, hook: Symbol) -> Result<()> {
        let Some(function) = mapping.code.runtime(name) else { return Ok(()) };
        let done = self.jump(mapping, function, self.base + hook.address);
        done.with_context(|| format!("{} has no room for a jump", name.name()))
    }

    /// Has the hook go on to a function. In a static program, that function's callers go to the hook.
    fn wrap(&mut self, glibc: &Mapping, name: Glibc, hook: Symbol, original: usize) -> Option<()> {
        let Some(function) = start_of(glibc, name) else { return Some(()) };
        self.set_original(original, function)?;
        // glibc's own calls of moncontrol are not the program's.
        let own = CONTROLS.iter().filter_map(|&(control, ..)| glibc.code.runtime(control));
        for call in lookups::calls(glibc, name) {
            let place = glibc.place(RuntimeAddr(call.address)).address.0;
            if !own.clone().any(|function| function.contains(&place)) {
                self.push_code(glibc, call.address, &call.to(self.base + hook.address)?)?;
            }
        }
        Some(())
    }

    /// Leaves glibc's profiler at work, and has the agent see each call on its way there.
    fn relay(&mut self, glibc: &Mapping) -> Option<()> {
        for (name, hook, original) in CONTROLS {
            self.wrap(glibc, name, hook, original)?;
        }
        for call in glibc.code.inner_calls() {
            let [from, inner] = [call?.ip(), call?.near_branch_target()]
                .map(|address| glibc.runtime(ElfAddr(address)));
            self.set_original(offset_of!(Originals, inner_mcount), inner?.0)?;
            self.push_code(
                glibc,
                from?.0,
                &near(CALL, from?.0, self.base + symbols::RELAY.address)?,
            )?;
        }
        for (name, own) in [(Glibc::Mcount, symbols::MCOUNT), (Glibc::Fentry, symbols::FENTRY)] {
            if let Some(theirs) = start_of(glibc, name) {
                self.jump(self.agent, own.address..own.address + own.size, theirs)?;
            }
        }
        Some(())
    }

    fn divert_vfork(&mut self, glibc: &Mapping) -> Option<()> {
        let (hook, function) = (*VFORK_HOOKS.get(self.vforks)?, glibc.code.runtime(Glibc::Vfork)?);
        let call =
            glibc.code.system_calls().iter().find(|call| function.contains(&call.address))?;
        let room = call.room.as_ref()?;
        // The hook loads the number itself, and has no room for any other instruction.
        if room.moved(0)? != [&[MOVE][..], &abi::VFORK.to_le_bytes()].concat() {
            return None;
        }
        let resume = glibc.runtime(ElfAddr(room.addresses.end))?.0;
        self.set_original(offset_of!(Originals, vforks) + 8 * self.vforks, resume)?;
        self.vforks += 1;
        let from = glibc.runtime(ElfAddr(room.addresses.start))?.0;
        self.push_code(glibc, from, &near(JUMP, from, self.base + hook.address)?)
    }

    fn divert_system_calls(&mut self, glibc: &Mapping) -> Result<()> {
        for (index, site) in thunks::sites(&glibc.code).enumerate() {
            if !site.is_needed_for(self.duties) {
                continue;
            }
            let thunk = self.base + self.blocks.claim(glibc)? + (index * THUNK_BYTES) as u64;
            let diversion =
                site.divert(glibc, thunk).context("its glibc is too far from the agent")?;
            self.push_code(self.agent, diversion.thunk.0, &diversion.thunk.1);
            self.push_code(glibc, diversion.jump.0, &diversion.jump.1);
        }
        Ok(())
    }

    /// A debugger hears of plugins by a breakpoint in the same function, and that must stay.
    fn divert_loader(&mut self, loader: &Mapping) -> Result<()> {
        let Some(start) = start_of(loader, Glibc::DebugState) else { return Ok(()) };
        if memory::copy(self.tid, start, 1).is_none_or(|first| first != [BREAKPOINT]) {
            return self.replace(loader, Glibc::DebugState, symbols::LOADER_EVENT);
        }
        let (hook, original) = (symbols::DEBUGGED_LOADER_EVENT, offset_of!(Originals, debug_state));
        self.wrap(loader, Glibc::DebugState, hook, original)
            .context("its loader is too far from the agent")
    }

    /// With `relays`, this glibc is to go on profiling.
    fn add(&mut self, mapping: &Mapping, relays: bool) -> Result<()> {
        // No loader knows of the agent in a static program.
        if mapping.code.linking == Linking::Static {
            for (at, hook) in [symbols::FIND_OBJECT, symbols::ITERATE_PHDR].into_iter().enumerate()
            {
                let original = offset_of!(Originals, lookups) + 8 * at;
                let wrapped = self.wrap(mapping, lookups::NAMES[at], hook, original);
                wrapped.context("its unwinder can't reach the agent")?;
            }
        }
        if relays && mapping.code.has_mcount() {
            self.relay(mapping).context("its mcount is not glibc's")?;
        } else {
            let controls = CONTROLS.map(|(name, hook, _)| (name, hook));
            for (name, hook) in COUNTERS.into_iter().chain(controls) {
                self.replace(mapping, name, hook)?;
            }
        }
        self.divert_loader(mapping)?;
        if self.duties.has_timers && !mapping.code.is_loader() {
            self.replace(mapping, Glibc::Exit, symbols::EXIT)?;
        }
        self.divert_vfork(mapping);
        self.divert_system_calls(mapping)
    }
}

/// The patches for every part of glibc that has been added to `before`, and is in `space`.
pub fn plan(
    tid: u32,
    before: &Space,
    Update { space, added, .. }: &Update,
    blocks: &mut Blocks,
    duties: Duties,
) -> Result<Vec<Patch>> {
    let is_first = before.mappings().next().is_none();
    let mut parts = added.iter().filter(|mapping| mapping.code.has_runtime()).peekable();
    if !is_first && parts.peek().is_none() {
        return Ok(Vec::new());
    }
    let vforks = before.mappings().filter(|old| old.code.runtime(Glibc::Vfork).is_some()).count();
    let agent = space.mappings().find(|mapping| mapping.code.path == AGENT);
    let (agent, base) = (agent.context("the agent is not mapped")?, agent::base_in(space)?);
    let mut plan = Plan { tid, agent, base, blocks, duties, patches: Vec::new(), vforks };
    for mapping in parts {
        plan.add(mapping, is_first && space.drives_profiler())?;
    }
    Ok(plan.patches)
}

fn start_of(glibc: &Mapping, name: Glibc) -> Option<u64> {
    Some(glibc.runtime(ElfAddr(glibc.code.runtime(name)?.start))?.0)
}

/// Where the loader lists the libraries, and says whether that list is consistent.
pub fn r_debug(space: &Space) -> Option<u64> {
    space.mappings().find_map(|mapping| start_of(mapping, Glibc::RDebug))
}

/// The vDSO's `clock_gettime`.
pub fn vdso_clock(space: &Space) -> Option<RuntimeAddr> {
    let vdso = space.mappings().find(|mapping| mapping.code.path == "[vdso]")?;
    vdso.runtime(ElfAddr(vdso.code.symbols().named("clock_gettime")?.addresses.start))
}
