//! The writes that lead a process's code to its stubs.
//!
//! Births are patched first and no patch spans two pages, so the program is whole wherever a killed recorder
//! stops. The code is written 64 KiB at a time, from the file, and only the pages that `pagemap` shows to
//! have changed are searched for another tool's breakpoints.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::copies::Ledger;
use super::detours::HOP_BYTES;
use super::load::{PIECE_BYTES, Stubs, within};
use super::plan::{Patch, Purpose};
use crate::instrument::abi::PAGE;
use crate::target::memory::{Memory, Pen};
use crate::x86::SHORT_JUMP;

pub struct Patching<'a> {
    stubs: &'a Stubs,
    head: Vec<u8>,
    /// `None` if there are only births.
    source: Option<Source<'a>>,
}

/// The code as the process has it now.
struct Source<'a> {
    file: &'a std::fs::File,
    /// What to add to an address, as it was linked, for its offset in that file.
    shift: u64,
    /// By that address, the pages that are no longer the file's.
    changed: BTreeMap<u32, Vec<u8>>,
}

impl Source<'_> {
    fn read_original(&self, start: u32, bytes: &mut [u8]) -> io::Result<()> {
        // The file may end within its last page.
        let length = self.file.read_at(bytes, self.shift.wrapping_add(start.into()))?;
        if bytes.len() - length >= PAGE {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes[length..].fill(0);
        Ok(())
    }

    /// Whole pages, as the process has them.
    fn read(&self, start: u32, bytes: &mut [u8]) -> io::Result<()> {
        self.read_original(start, bytes)?;
        for (page, live) in self.changed.range(start..start + bytes.len() as u32) {
            bytes[(page - start) as usize..][..PAGE].copy_from_slice(live);
        }
        Ok(())
    }
}

/// Puts as much of a patch as they have into bytes that begin at `start`.
fn put(bytes: &mut [u8], start: u32, address: u32, patch: &[u8]) {
    for (address, &value) in (address..).zip(patch) {
        if let Some(byte) = bytes.get_mut(address.wrapping_sub(start) as usize) {
            *byte = value;
        }
    }
}

impl<'a> Patching<'a> {
    /// `agent` is where the process has that. Fails if a stub would pass by something that another tool has put in.
    pub fn new(stubs: &'a Stubs, memory: &Memory, agent: u64) -> Result<Patching<'a>> {
        let (Stubs { text, plan, bias, .. }, head) = (stubs, stubs.head(agent));
        if !plan.has(Purpose::Entry) {
            return Ok(Patching { stubs, head, source: None });
        }
        let segment = text.code.main_code().context("it has no code")?;
        let mut source = Source {
            file: text.code.file().context("its file has changed")?,
            shift: segment.offset.0.wrapping_sub(segment.addresses.start),
            changed: BTreeMap::new(),
        };
        let (mut differences, mut original) = (Vec::new(), [0; PAGE]);
        let pages = text.addresses.clone().step_by(PAGE).zip(memory.changed_pages(&text.addresses));
        for (address, _) in pages.filter(|&(_, is_changed)| is_changed || text.is_moved) {
            let (linked, mut live) = ((address - bias) as u32, vec![0; PAGE]);
            memory.read_into(address, &mut live)?;
            source.read_original(linked, &mut original)?;
            let blocks = live.as_chunks::<64>().0.iter().zip(original.as_chunks::<64>().0);
            for (start, (now, was)) in (linked..).step_by(64).zip(blocks) {
                if now != was {
                    let changed = (0..64).filter(|&at| now[at] != was[at]);
                    differences.extend(changed.map(|at| start + at as u32));
                }
            }
            source.changed.insert(linked, live);
        }
        let is_in_site =
            |&at: &u32| !within(&plan.sites, &(at + 1..at + 5), |site| site.end).is_empty();
        let is_changed = |copied| !within(&differences, copied, |&at| at).is_empty();
        ensure!(
            differences.is_empty()
                || !differences.iter().any(is_in_site) && !plan.copied.iter().any(is_changed),
            "its code is not as its file has it, as when it has a breakpoint or a probe"
        );
        Ok(Patching { stubs, head, source: Some(source) })
    }

    /// Puts a patch into bytes that begin at this address, as it was linked.
    fn apply(&self, patch: &Patch, bytes: &mut [u8], start: u32) {
        put(bytes, start, patch.start(), patch.opcode());
        put(bytes, start, patch.end - 4, &self.stubs.distance_of(patch).to_le_bytes());
    }

    /// Copies change nearly every page, and their patches may lie across two.
    fn write_for_copies(&self, source: &Source, ledger: &Ledger, pen: &mut Pen) -> io::Result<()> {
        /// No patch is longer, and no island further from its door.
        const REACH: u32 = 256;
        let (Stubs { plan, bias, text, .. }, mut piece) = (self.stubs, vec![0; PIECE_BYTES]);
        let code = (text.addresses.start - bias) as u32..(text.addresses.end - bias) as u32;
        for start in code.clone().step_by(PIECE_BYTES) {
            let end = code.end.min(start + PIECE_BYTES as u32);
            let near = start.saturating_sub(REACH)..end + REACH;
            let patches = within(&plan.patches, &near, |patch| patch.end);
            if patches.is_empty() {
                continue;
            }
            let bytes = &mut piece[..(end - start) as usize];
            source.read(start, bytes)?;
            patches.iter().for_each(|patch| self.apply(patch, bytes, start));
            for &[island, door] in within(&ledger.islands, &near, |&[island, _]| island) {
                put(
                    bytes,
                    start,
                    door,
                    &[SHORT_JUMP, island.wrapping_sub(door + HOP_BYTES as u32) as u8],
                );
            }
            pen(bias + u64::from(start), bytes)?;
        }
        Ok(())
    }

    /// The program is whole after any of these writes. With copies it is so only after the last, and the agent
    /// takes them all back unless it hears of that.
    pub fn write(&self, pen: &mut Pen) -> io::Result<()> {
        let Stubs { plan, bias, start, .. } = self.stubs;
        pen(*start, &self.head)?;
        let births = if plan.has_births { &plan.patches[..] } else { &[] };
        for birth in births.iter().filter(|patch| patch.purpose == Purpose::Birth) {
            let bytes = &mut [0; 8][..(birth.end - birth.start()) as usize];
            self.apply(birth, bytes, birth.start());
            pen(bias + u64::from(birth.start()), bytes)?;
        }
        let Some(source) = &self.source else { return Ok(()) };
        if let Some(ledger) = &plan.ledger {
            return self.write_for_copies(source, ledger, pen);
        }
        let mut piece = vec![0; PIECE_BYTES];
        let mut rest = &plan.patches[..];
        while !rest.is_empty() {
            let (Range { start, end }, patches) = take_run(&mut rest);
            let bytes = &mut piece[..(end - start) as usize];
            source.read(start, bytes)?;
            for patch in patches.iter().filter(|patch| self.stubs.applies(patch)) {
                self.apply(patch, bytes, start);
            }
            for (at, hop) in plan.hops.iter().filter(|(at, _)| (start..end).contains(at)) {
                bytes[(at - start) as usize..][..hop.len()].copy_from_slice(hop);
            }
            pen(bias + u64::from(start), bytes)?;
        }
        Ok(())
    }
}

/// Takes the first patches, up to a piece's worth of pages in a row, and returns those pages too. No patch lies across
/// two pages.
fn take_run<'a>(patches: &mut &'a [Patch]) -> (Range<u32>, &'a [Patch]) {
    let page_of = |patch: &Patch| (patch.end - 1) / PAGE as u32 * PAGE as u32;
    let start = page_of(&patches[0]);
    let (mut end, mut count) = (start, 0);
    for page in patches.iter().map(page_of) {
        if page > end || page - start >= PIECE_BYTES as u32 {
            break;
        }
        (end, count) = (page + PAGE as u32, count + 1);
    }
    (start..end, patches.split_off(..count).unwrap_or_default())
}
