//! Sending glibc's own profiling, exec and loader functions to the agent.
//!
//! Code is patched only before any thread can be in it: at a program's start, or as it is loaded.

use std::ops::Range;

use anyhow::{Context, Result};

use super::abi::{PAGE, Patch};
use super::agent::Agent;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::memory::Memory;
use crate::target::space::{Mapping, Space};

/// Where it is a uprobe, the kernel runs the instruction from its own copy, so the rest may change.
pub const BREAKPOINT: u8 = 0xcc;
pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
/// `jmp *0(%rip)`, which the target's address follows.
const FAR_JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
const TWO_BYTE_NOP: [u8; 2] = [0x66, 0x90];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// Functions that the agent replaces whole. A preloaded agent has most of them by name already,
/// but not for a library that was opened with `RTLD_DEEPBIND`.
const REPLACED: [(&str, &str); 6] = [
    ("_mcount", "arcprof_static_mcount"),
    ("__fentry__", "arcprof_static_fentry"),
    ("moncontrol", "moncontrol"),
    ("__monstartup", "monstartup"),
    ("_mcleanup", "_mcleanup"),
    ("_dl_debug_state", "arcprof_loader_event"),
];

/// Functions in which a system call is diverted: the hook that is called, and what follows that.
const DIVERTED: [(&str, i64, &str, [u8; 2]); 4] = [
    ("execve", libc::SYS_execve, "arcprof_execve", TWO_BYTE_NOP),
    ("execveat", libc::SYS_execveat, "arcprof_execveat", TWO_BYTE_NOP),
    ("fexecve", libc::SYS_execveat, "arcprof_execveat", TWO_BYTE_NOP),
    ("clone", libc::SYS_clone, "arcprof_clone", SYSCALL),
];
/// Each is jumped to from one `vfork`. An old libpthread has its own, and so has a second libc.
const VFORK_HOOKS: [&str; 2] = ["arcprof_vfork_0", "arcprof_vfork_1"];

/// The operand by which an instruction that ends at `end` refers to `to`.
pub fn distance(end: u64, to: u64) -> Option<[u8; 4]> {
    i32::try_from(to.wrapping_sub(end) as i64).ok().map(i32::to_le_bytes)
}

pub fn near(opcode: u8, from: u64, to: u64) -> Option<Vec<u8>> {
    Some([&[opcode][..], &distance(from + 5, to)?].concat())
}

struct Plan<'a> {
    agent: &'a Agent,
    base: u64,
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
        let is_writable = mapping.code.segments.iter().any(|it| it.executable && it.writable);
        let protection =
            libc::PROT_READ | libc::PROT_EXEC | (libc::PROT_WRITE * i32::from(is_writable));
        self.push(mapping.addresses.clone(), protection, address, bytes)
    }

    fn replace(&mut self, mapping: &Mapping, function: Range<u64>, hook: &str) -> Option<()> {
        let from = mapping.runtime(ElfAddr(function.start))?.0;
        let to = self.base + self.agent.address_of(hook);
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
        hook: &str,
    ) -> Option<(u64, Vec<u8>)> {
        let site = mapping.code.system_call(mapping.code.runtime(name)?, number)?;
        let RuntimeAddr(from) = mapping.runtime(site.start)?;
        let to = self.base + self.agent.address_of(hook);
        let branch = near(opcode, from + site.between.len() as u64, to)?;
        Some((from, [site.between, branch].concat()))
    }

    fn divert_vfork(&mut self, mapping: &Mapping) -> Option<()> {
        let hook = VFORK_HOOKS.get(self.vforks)?;
        let (from, code) = self.reroute(mapping, ("vfork", libc::SYS_vfork), JUMP, hook)?;
        let variable =
            self.base + self.agent.address_of("arcprof_vfork_resume") + 8 * self.vforks as u64;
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
pub fn plan(agent: &Agent, space: &Space, before: &Space) -> Result<Vec<Patch>> {
    let vforks = before.mappings().filter(|it| it.code.runtime("vfork").is_some()).count();
    let mut plan = Plan { agent, base: agent.base_in(space)?, patches: Vec::new(), vforks };
    for mapping in space.mappings().filter(|it| it.code.has_runtime() && !before.has(it)) {
        plan.add(mapping)?;
    }
    Ok(plan.patches)
}

pub fn write(tid: u32, patches: &[Patch]) -> Result<()> {
    if patches.is_empty() {
        return Ok(());
    }
    let writes = patches.iter().map(|it| (it.address, &it.bytes[..it.length as usize]));
    Memory::open(tid)?.write_steps(&[writes.collect()])
}

/// Where the loader says whether its list of libraries is consistent.
pub fn loader_state(space: &Space) -> Option<RuntimeAddr> {
    const R_STATE: u64 = 24;
    let state = |it: &Mapping| it.runtime(ElfAddr(it.code.runtime("_r_debug")?.start + R_STATE));
    space.mappings().find_map(state)
}
