//! Sending glibc's own profiling, exec and loader functions to the agent.
//!
//! Code is patched only before any thread can be in it: at a program's start, or as it is loaded.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::agent::Agent;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::process;
use crate::target::space::{Mapping, Space};

pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
/// `jmp *0(%rip)`, which the target's address follows.
const FAR_JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
const TWO_BYTE_NOP: [u8; 2] = [0x66, 0x90];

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

/// Functions in which a system call is diverted: the hook, how it is reached, and what follows.
const DIVERTED: [(&str, i64, &str, u8, &[u8]); 5] = [
    ("execve", libc::SYS_execve, "arcprof_execve", CALL, &TWO_BYTE_NOP),
    ("execveat", libc::SYS_execveat, "arcprof_execveat", CALL, &TWO_BYTE_NOP),
    ("fexecve", libc::SYS_execveat, "arcprof_execveat", CALL, &TWO_BYTE_NOP),
    ("clone", libc::SYS_clone, "arcprof_clone", CALL, &[]),
    ("vfork", libc::SYS_vfork, "arcprof_vfork", JUMP, &[]),
];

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
    writes: Vec<(u64, Vec<u8>)>,
    /// The agent has one place to keep where vfork goes on, so only one libc can use it.
    has_vfork: bool,
}

impl Plan<'_> {
    fn replace(&mut self, mapping: &Mapping, function: Range<u64>, hook: &str) -> Option<()> {
        let from = mapping.runtime(ElfAddr(function.start))?.0;
        let to = self.base + self.agent.address_of(hook);
        let jump = near(JUMP, from, to).unwrap_or([&FAR_JUMP[..], &to.to_le_bytes()].concat());
        (jump.len() as u64 <= mapping.code.room_at(function))
            .then(|| self.writes.push((from, jump)))
    }

    fn add(&mut self, mapping: &Mapping) -> Result<()> {
        let code = &mapping.code;
        for (name, hook) in REPLACED {
            if let Some(function) = code.runtime(name) {
                let done = self.replace(mapping, function, hook);
                done.with_context(|| format!("{name} has no room for a jump"))?;
            }
        }
        // A program that is missed for want of one of these is reported when it is seen to run.
        for (name, number, hook, opcode, rest) in DIVERTED {
            let site = code.runtime(name).and_then(|function| code.system_call(function, number));
            let Some(RuntimeAddr(from)) = site.and_then(|site| mapping.runtime(site)) else {
                continue;
            };
            let Some(branch) = near(opcode, from, self.base + self.agent.address_of(hook)) else {
                continue;
            };
            if name == "vfork" {
                if std::mem::replace(&mut self.has_vfork, true) {
                    continue;
                }
                let variable = self.base + self.agent.address_of("arcprof_vfork_resume");
                self.writes.push((variable, (from + 7).to_le_bytes().into()));
            }
            self.writes.push((from, [&branch, rest].concat()));
        }
        Ok(())
    }
}

/// Patches every part of glibc that is in `space` and was not in `before`.
pub fn apply(tid: u32, agent: &Agent, space: &Space, before: &Space) -> Result<()> {
    let base = agent.base_in(space)?;
    let has_vfork = before.mappings().any(|mapping| mapping.code.runtime("vfork").is_some());
    let mut plan = Plan { agent, base, writes: Vec::new(), has_vfork };
    for mapping in space.mappings().filter(|it| it.code.has_runtime() && !before.has(it)) {
        plan.add(mapping)?;
    }
    if plan.writes.is_empty() {
        return Ok(());
    }
    let memory = process::memory(tid).context("cannot open the process's memory")?;
    let write = |(address, bytes): &(u64, Vec<u8>)| memory.write_all_at(bytes, *address);
    plan.writes.iter().try_for_each(write).context("cannot write to the process's memory")
}

/// Where the loader says whether its list of libraries is consistent.
pub fn loader_state(space: &Space) -> Option<RuntimeAddr> {
    const R_STATE: u64 = 24;
    let state = |it: &Mapping| it.runtime(ElfAddr(it.code.runtime("_r_debug")?.start + R_STATE));
    space.mappings().find_map(state)
}
