//! Sending glibc's own profiling, exec and loader functions to the agent.
//!
//! Code is patched only before any thread can be in it: at a program's start, or as it is loaded.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result};

use super::abi::{Originals, PAGE, Patch};
use super::agent::{self, Symbol, symbols};
use super::lookups;
use super::x86::{CALL, FAR_JUMP, JUMP, SYSCALL, TWO_BYTE_NOP, near};
use crate::elf::{AGENT, Linking};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::space::{Mapping, Space};

/// Functions that the agent replaces whole. A preloaded agent has most of them by name already,
/// but not for a library that was opened with `RTLD_DEEPBIND`.
const COUNTERS: [(&str, Symbol); 2] =
    [("_mcount", symbols::STATIC_MCOUNT), ("__fentry__", symbols::STATIC_FENTRY)];
/// Likewise. Each has a field of [`Originals`], for a program that needs glibc's too.
const CONTROLS: [(&str, Symbol, usize); 3] = [
    ("moncontrol", symbols::MONCONTROL, offset_of!(Originals, moncontrol)),
    ("__monstartup", symbols::MONSTARTUP, offset_of!(Originals, monstartup)),
    ("_mcleanup", symbols::MCLEANUP, offset_of!(Originals, mcleanup)),
];

/// Functions in which a system call is diverted: the hook that is called, and what follows that.
const DIVERTED: [(&str, i64, Symbol, [u8; 2]); 5] = [
    ("execve", libc::SYS_execve, symbols::EXECVE, TWO_BYTE_NOP),
    ("execveat", libc::SYS_execveat, symbols::EXECVEAT, TWO_BYTE_NOP),
    ("fexecve", libc::SYS_execveat, symbols::EXECVEAT, TWO_BYTE_NOP),
    ("clone", libc::SYS_clone, symbols::CLONE, SYSCALL),
    ("mprotect", libc::SYS_mprotect, symbols::MPROTECT, SYSCALL),
];
/// Each is jumped to from one `vfork`. An old libpthread has its own, and so has a second libc.
const VFORK_HOOKS: [Symbol; 2] = [symbols::VFORK_0, symbols::VFORK_1];

struct Plan {
    base: u64,
    patches: Vec<Patch>,
    /// How many of the `VFORK_HOOKS` are taken.
    vforks: usize,
}

impl Plan {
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
        let is_writable = mapping.code.segments.iter().any(|it| it.executable && it.writable);
        let protection =
            libc::PROT_READ | libc::PROT_EXEC | (libc::PROT_WRITE * i32::from(is_writable));
        self.push(mapping.addresses.clone(), protection, address, bytes)
    }

    /// Sets the word at this offset in the agent's [`Originals`].
    fn set_original(&mut self, offset: usize, value: u64) -> Option<()> {
        let variable = self.base + symbols::ORIGINALS.address + offset as u64;
        let (page, read_write) =
            (variable & !(PAGE as u64 - 1), libc::PROT_READ | libc::PROT_WRITE);
        self.push(page..page + PAGE as u64, read_write, variable, &value.to_le_bytes())
    }

    fn jump(&mut self, mapping: &Mapping, function: Range<u64>, to: u64) -> Option<()> {
        let from = mapping.runtime(ElfAddr(function.start))?.0;
        let jump = near(JUMP, from, to).unwrap_or([&FAR_JUMP[..], &to.to_le_bytes()].concat());
        (jump.len() as u64 <= mapping.code.room_at(function)).then_some(())?;
        self.push_code(mapping, from, &jump)
    }

    fn replace(&mut self, mapping: &Mapping, name: &str, hook: Symbol) -> Result<()> {
        let Some(function) = mapping.code.runtime(name) else { return Ok(()) };
        let done = self.jump(mapping, function, self.base + hook.address);
        done.with_context(|| format!("{name} has no room for a jump"))
    }

    /// Has the hook go on to a function. In a static program, that function's callers go to the hook.
    fn wrap(&mut self, glibc: &Mapping, name: &str, hook: Symbol, original: usize) -> Option<()> {
        let Some(function) = start_of(glibc, name) else { return Some(()) };
        self.set_original(original, function)?;
        // glibc's own calls of moncontrol are not the program's.
        let own = CONTROLS.iter().filter_map(|control| glibc.code.runtime(control.0));
        for call in lookups::calls(glibc, name) {
            let place = glibc.place(RuntimeAddr(call.address)).address.0;
            if !own.clone().any(|function| function.contains(&place)) {
                self.push_code(glibc, call.address, &call.to(self.base + hook.address)?)?;
            }
        }
        Some(())
    }

    /// Leaves glibc's profiler at work, and has the agent see each call on its way there.
    fn relay(&mut self, glibc: &Mapping, agent: &Mapping) -> Option<()> {
        for (name, hook, original) in CONTROLS {
            self.wrap(glibc, name, hook, original)?;
        }
        for call in glibc.code.inner_calls() {
            let [from, inner] =
                [call?.ip(), call?.near_branch_target()].map(|it| glibc.runtime(ElfAddr(it)));
            self.set_original(offset_of!(Originals, inner_mcount), inner?.0)?;
            self.push_code(
                glibc,
                from?.0,
                &near(CALL, from?.0, self.base + symbols::RELAY.address)?,
            )?;
        }
        for (name, own) in [("_mcount", symbols::MCOUNT), ("__fentry__", symbols::FENTRY)] {
            if let Some(theirs) = start_of(glibc, name) {
                self.jump(agent, own.address..own.address + own.size, theirs)?;
            }
        }
        Some(())
    }

    /// Where a function's system call begins, and code for that place which ends in a branch to the hook.
    fn reroute(
        &self,
        mapping: &Mapping,
        (name, number): (&str, i64),
        opcode: u8,
        hook: Symbol,
    ) -> Option<(u64, Vec<u8>)> {
        let site = mapping.code.system_call(mapping.code.runtime(name)?, number)?;
        let RuntimeAddr(from) = mapping.runtime(site.start)?;
        let to = self.base + hook.address;
        let branch = near(opcode, from + site.between.len() as u64, to)?;
        Some((from, [site.between, branch].concat()))
    }

    fn divert_vfork(&mut self, mapping: &Mapping) -> Option<()> {
        let hook = *VFORK_HOOKS.get(self.vforks)?;
        let (from, code) = self.reroute(mapping, ("vfork", libc::SYS_vfork), JUMP, hook)?;
        let resume = from + (code.len() + SYSCALL.len()) as u64;
        self.set_original(offset_of!(Originals, vforks) + 8 * self.vforks, resume)?;
        self.vforks += 1;
        self.push_code(mapping, from, &code)
    }

    /// `relay` is the agent's code, if this glibc is to go on profiling.
    fn add(&mut self, mapping: &Mapping, relay: Option<&Mapping>) -> Result<()> {
        // No loader knows of the agent in a static program.
        if mapping.code.linking == Linking::Static {
            for (at, hook) in [symbols::FIND_OBJECT, symbols::ITERATE_PHDR].into_iter().enumerate()
            {
                let original = offset_of!(Originals, lookups) + 8 * at;
                let wrapped = self.wrap(mapping, lookups::NAMES[at], hook, original);
                wrapped.context("its unwinder can't reach the agent")?;
            }
        }
        match relay.filter(|_| mapping.code.has_mcount()) {
            Some(agent) => self.relay(mapping, agent).context("its mcount is not glibc's")?,
            None => {
                let controls = CONTROLS.map(|(name, hook, _)| (name, hook));
                for (name, hook) in COUNTERS.into_iter().chain(controls) {
                    self.replace(mapping, name, hook)?;
                }
            }
        }
        self.replace(mapping, "_dl_debug_state", symbols::LOADER_EVENT)?;
        // A program that is missed for want of one of these is reported when it is seen to run.
        for (name, number, hook, rest) in DIVERTED {
            if let Some((from, code)) = self.reroute(mapping, (name, number), CALL, hook) {
                self.push_code(mapping, from, &[&code[..], &rest].concat());
            }
        }
        self.divert_vfork(mapping);
        Ok(())
    }
}

/// The patches for every part of glibc that is in `space` and was not in `before`.
pub fn plan(space: &Space, before: &Space) -> Result<Vec<Patch>> {
    let vforks = before.mappings().filter(|it| it.code.runtime("vfork").is_some()).count();
    let mut plan = Plan { base: agent::base_in(space)?, patches: Vec::new(), vforks };
    let relays = before.mappings().next().is_none() && space.drives_profiler();
    let agent = space.mappings().find(|it| it.code.path == AGENT && relays);
    for mapping in space.mappings().filter(|it| it.code.has_runtime() && !before.has(it)) {
        plan.add(mapping, agent)?;
    }
    Ok(plan.patches)
}

fn start_of(glibc: &Mapping, name: &str) -> Option<u64> {
    Some(glibc.runtime(ElfAddr(glibc.code.runtime(name)?.start))?.0)
}

/// Where the loader lists the libraries, and says whether that list is consistent.
pub fn r_debug(space: &Space) -> Option<u64> {
    space.mappings().find_map(|mapping| start_of(mapping, "_r_debug"))
}

/// The vDSO's `clock_gettime`.
pub fn vdso_clock(space: &Space) -> Option<RuntimeAddr> {
    let vdso = space.mappings().find(|mapping| mapping.code.path == "[vdso]")?;
    vdso.runtime(ElfAddr(vdso.code.symbols().named("clock_gettime")?.addresses.start))
}
