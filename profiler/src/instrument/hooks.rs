//! Sending glibc's own profiling, exec and loader functions to the agent.
//!
//! Code is patched only before any thread can be in it: at a program's start, or as it is loaded.

use std::ops::Range;

use anyhow::{Context, Result};

use super::abi::{PAGE, Patch};
use super::agent::{self, Symbol, symbols};
use super::x86::{CALL, FAR_JUMP, JUMP, SYSCALL, TWO_BYTE_NOP, near};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::space::{Mapping, Space};

/// Functions that the agent replaces whole. A preloaded agent has most of them by name already,
/// but not for a library that was opened with `RTLD_DEEPBIND`.
const REPLACED: [(&str, Symbol); 6] = [
    ("_mcount", symbols::STATIC_MCOUNT),
    ("__fentry__", symbols::STATIC_FENTRY),
    ("moncontrol", symbols::MONCONTROL),
    ("__monstartup", symbols::MONSTARTUP),
    ("_mcleanup", symbols::MCLEANUP),
    ("_dl_debug_state", symbols::LOADER_EVENT),
];

/// Functions in which a system call is diverted: the hook that is called, and what follows that.
const DIVERTED: [(&str, i64, Symbol, [u8; 2]); 4] = [
    ("execve", libc::SYS_execve, symbols::EXECVE, TWO_BYTE_NOP),
    ("execveat", libc::SYS_execveat, symbols::EXECVEAT, TWO_BYTE_NOP),
    ("fexecve", libc::SYS_execveat, symbols::EXECVEAT, TWO_BYTE_NOP),
    ("clone", libc::SYS_clone, symbols::CLONE, SYSCALL),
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

    fn replace(&mut self, mapping: &Mapping, function: Range<u64>, hook: Symbol) -> Option<()> {
        let from = mapping.runtime(ElfAddr(function.start))?.0;
        let to = self.base + hook.address;
        let jump = near(JUMP, from, to).unwrap_or([&FAR_JUMP[..], &to.to_le_bytes()].concat());
        (jump.len() as u64 <= mapping.code.room_at(function)).then_some(())?;
        self.push_code(mapping, from, &jump)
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
        let variable = self.base + symbols::VFORK_RESUME.address + 8 * self.vforks as u64;
        let (page, resume) =
            (variable & !(PAGE as u64 - 1), from + (code.len() + SYSCALL.len()) as u64);
        self.vforks += 1;
        let read_write = libc::PROT_READ | libc::PROT_WRITE;
        self.push(page..page + PAGE as u64, read_write, variable, &resume.to_le_bytes())?;
        self.push_code(mapping, from, &code)
    }

    fn add(&mut self, mapping: &Mapping) -> Result<()> {
        for (name, hook) in REPLACED {
            if let Some(function) = mapping.code.runtime(name) {
                let done = self.replace(mapping, function, hook);
                done.with_context(|| format!("{name} has no room for a jump"))?;
            }
        }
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
    for mapping in space.mappings().filter(|it| it.code.has_runtime() && !before.has(it)) {
        plan.add(mapping)?;
    }
    Ok(plan.patches)
}

/// Where the loader says whether its list of libraries is consistent.
pub fn loader_state(space: &Space) -> Option<RuntimeAddr> {
    const R_STATE: u64 = 24;
    let state = |it: &Mapping| it.runtime(ElfAddr(it.code.runtime("_r_debug")?.start + R_STATE));
    space.mappings().find_map(state)
}

/// The vDSO's `clock_gettime`.
pub fn vdso_clock(space: &Space) -> Option<RuntimeAddr> {
    let vdso = space.mappings().find(|mapping| mapping.code.path == "[vdso]")?;
    vdso.runtime(ElfAddr(vdso.code.symbols().named("clock_gettime")?.addresses.start))
}
