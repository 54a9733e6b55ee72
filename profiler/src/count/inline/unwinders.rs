//! Sending a running process's unwinders through the trampoline, so that they find the agent.

use anyhow::{Context, Result, ensure};

use crate::instrument::lookups::{self, NAMES};
use crate::profile::ElfAddr;
use crate::target::memory::Memory;
use crate::target::space::{Mapping, Space};

const CACHE_LINE: u64 = 64;

/// These are never undone, since a thread may be inside the agent at any time.
pub struct Detours {
    /// Where each hook is to go on to.
    pub originals: [u64; 2],
    pub writes: Vec<(u64, Vec<u8>)>,
}

impl Detours {
    /// `earlier` are the originals that the hooks have, if they are in already. Fails for a link that
    /// can't be changed safely, unless `insists`. The agent is then unknown to that one unwinder.
    pub fn plan(
        space: &Space,
        glibc: &Mapping,
        memory: &Memory,
        (hooks, earlier): ([u64; 2], [u64; 2]),
        insists: bool,
    ) -> Result<Detours> {
        let mut detours = Detours { originals: earlier, writes: Vec::new() };
        let links = lookups::links(space, glibc, |address| memory.read(address).ok())?;
        for (at, links) in links.into_iter().enumerate() {
            let (hook, mut original) = (hooks[at], None);
            let own = glibc.code.runtime(NAMES[at]).and_then(|it| glibc.runtime(ElfAddr(it.start)));
            for link in links {
                let now: [u8; 8] = memory.read(link.address)?;
                let target = link.target(u64::from_le_bytes(now));
                // Only the first is sure to lead to the function. Another may have yet to be bound.
                if target == hook || original.is_some() && Some(target) != own.map(|it| it.0) {
                    original.get_or_insert(earlier[at]);
                    continue;
                }
                detours.originals[at] = *original.get_or_insert(target);
                let bytes =
                    link.to(hook).context("its unwinder is too far from the inline engine")?;
                let changes = (link.address..)
                    .zip(bytes.iter().zip(now))
                    .filter(|(_, (new, old))| *new != old);
                let lines = Vec::from_iter(changes.map(|(address, _)| address / CACHE_LINE));
                let is_atomic = lines.first() == lines.last();
                ensure!(
                    is_atomic || insists,
                    "its unwinder can't be told of the inline engine while it runs, so an exception from a \
                     signal handler could abort it"
                );
                detours.writes.extend(is_atomic.then_some((link.address, bytes)));
            }
        }
        Ok(detours)
    }
}
