//! The writes that lead a process's code to its stubs.
//!
//! Births are patched first and no patch spans two pages, so the program is whole wherever a killed recorder
//! stops. The code is written 64 KiB at a time, from the file, and only the pages that `pagemap` shows to
//! have changed are searched for another tool's breakpoints. The agent can make the same patches from a list.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::detours::HOP_BYTES;
use super::load::{PIECE_BYTES, Stubs, within};
use super::plan::{Patch, Plan, Purpose};
use crate::instrument::abi::{PAGE, StubPatch};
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
fn put(bytes: &mut [u8], start: u32, patch: StubPatch) {
    for (address, value) in (patch.address..).zip(patch.bytes).take(patch.length.into()) {
        if let Some(byte) = bytes.get_mut(address.wrapping_sub(start) as usize) {
            *byte = value;
        }
    }
}

fn short_jump(address: u32, [opcode, distance]: [u8; 2]) -> StubPatch {
    StubPatch { address, length: HOP_BYTES as u16, bytes: [opcode, distance, 0, 0, 0, 0] }
}

impl Stubs {
    fn encode(&self, patch: &Patch) -> StubPatch {
        let opcode = patch.opcode();
        let prepend = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        let [bytes @ .., _, _] =
            opcode.iter().rfold(self.distance_of(patch).into(), prepend).to_le_bytes();
        StubPatch { address: patch.start(), length: opcode.len() as u16 + 4, bytes }
    }

    /// The patches at about these addresses, as they were linked. A later one takes the place of an earlier one.
    pub fn patches(&self, near: Range<u32>) -> impl Iterator<Item = StubPatch> {
        let Plan { patches, hops, ledger, .. } = &*self.plan;
        let patches = within(patches, &near, |patch| patch.end).iter();
        let islands = ledger.as_ref().map_or(&[][..], |ledger| &ledger.islands);
        let doors = within(islands, &near, |&[island, _]| island).iter().map(|&[island, door]| {
            short_jump(door, [SHORT_JUMP, island.wrapping_sub(door + HOP_BYTES as u32) as u8])
        });
        let hops = hops.iter().filter(move |(at, _)| near.contains(at));
        (patches.filter(|patch| self.applies(patch)).map(|patch| self.encode(patch)))
            .chain(hops.map(|&(at, hop)| short_jump(at, hop)))
            .chain(doors)
    }

    /// The stretches of code to write, each of whole pages and at most [`PIECE_BYTES`] long.
    fn pieces(&self) -> Vec<Range<u32>> {
        let (mut pieces, text) = (Vec::<Range<u32>>::new(), &self.text.addresses);
        // Copies change nearly every page, and their patches may lie across two.
        if self.plan.ledger.is_some() {
            let (first, end) = ((text.start - self.bias) as u32, (text.end - self.bias) as u32);
            let piece = |start: u32| start..end.min(start + PIECE_BYTES as u32);
            return (first..end).step_by(PIECE_BYTES).map(piece).collect();
        }
        for patch in self.plan.patches.iter() {
            let page = (patch.end - 1) / PAGE as u32 * PAGE as u32;
            match pieces.last_mut() {
                Some(last) if page <= last.end && page - last.start < PIECE_BYTES as u32 => {
                    last.end = page + PAGE as u32;
                }
                _ => pieces.push(page..page + PAGE as u32),
            }
        }
        pieces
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
        let is_copied = |at: &u32| {
            let first = plan.copied.partition_point(|code| code.end <= *at);
            plan.copied.get(first).is_some_and(|code| code.contains(at))
        };
        ensure!(
            !differences.iter().any(|at| is_in_site(at) || is_copied(at)),
            "its code is not as its file has it, as when it has a breakpoint or a probe"
        );
        Ok(Patching { stubs, head, source: Some(source) })
    }

    /// This must come before any patch.
    pub fn write_head(&self, pen: &mut Pen) -> io::Result<()> {
        pen(self.stubs.start, &self.head)
    }

    /// The program is whole after any of these writes. With copies it is so only after the last, and the agent
    /// takes them all back unless it hears of that.
    pub fn write_patches(&self, pen: &mut Pen) -> io::Result<()> {
        /// No patch is longer, and no island further from its door.
        const REACH: u32 = 256;
        let Stubs { plan, bias, .. } = self.stubs;
        let births = if plan.has_births { &plan.patches[..] } else { &[] };
        for birth in births.iter().filter(|patch| patch.purpose == Purpose::Birth) {
            let StubPatch { address, length, bytes } = self.stubs.encode(birth);
            pen(bias + u64::from(address), &bytes[..length.into()])?;
        }
        let Some(source) = &self.source else { return Ok(()) };
        let mut buffer = vec![0; PIECE_BYTES];
        for Range { start, end } in self.stubs.pieces() {
            let mut patches =
                self.stubs.patches(start.saturating_sub(REACH)..end + REACH).peekable();
            if patches.peek().is_some() {
                let bytes = &mut buffer[..(end - start) as usize];
                source.read(start, bytes)?;
                patches.for_each(|patch| put(bytes, start, patch));
                pen(bias + u64::from(start), bytes)?;
            }
        }
        Ok(())
    }
}
