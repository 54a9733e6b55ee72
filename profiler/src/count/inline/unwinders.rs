//! Sending a process's unwinders through the agent or the trampoline, so that they find our code.

use anyhow::{Context, Result};

use crate::instrument::lookups::{self, NAMES};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::memory::Memory;
use crate::target::space::{Mapping, Space};

/// These are never undone, since a thread may be inside the agent at any time.
pub struct Redirection {
    /// Where each hook is to go on to.
    pub originals: [u64; 2],
    pub writes: Vec<(u64, Vec<u8>)>,
    /// The instructions of a static program that those change.
    pub calls: Vec<ElfAddr>,
}

/// Where one of [`NAMES`] is to be led.
pub struct Hook {
    pub address: u64,
    /// Where it goes on to, if it is in already.
    pub original: u64,
}

impl Redirection {
    pub fn plan(
        space: &Space,
        glibc: &Mapping,
        memory: &Memory,
        hooks: [Hook; 2],
    ) -> Result<Redirection> {
        let mut plan = Redirection { originals: [0; 2], writes: Vec::new(), calls: Vec::new() };
        let links = lookups::links(space, glibc, |address| memory.read(address).ok())?;
        for (at, links) in links.into_iter().enumerate() {
            let (hook, mut original) = (&hooks[at], None);
            let own = glibc.code.runtime(NAMES[at]);
            let own = own.and_then(|function| glibc.runtime(ElfAddr(function.start)));
            for link in links {
                let target = link.target(memory.read(link.address)?);
                // Only the first is sure to lead to the function. Another may have yet to be bound.
                let is_other = original.is_some() && Some(RuntimeAddr(target)) != own;
                if is_other || target == hook.address {
                    original.get_or_insert(hook.original);
                    continue;
                }
                original.get_or_insert(target);
                let bytes = link.to(hook.address);
                let bytes = bytes.context("its unwinder is too far from the inline engine")?;
                plan.writes.push((link.address, bytes));
                plan.calls.extend(link.call);
            }
            plan.originals[at] = original.unwrap_or(hook.original);
        }
        Ok(plan)
    }
}
