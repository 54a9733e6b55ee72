//! Writing bells into a running process, and taking them out. Its agent must be [on hold](Patient::hold).

use std::ops::Range;

use anyhow::Result;

use super::super::shortcut::permanent;
use super::Patient;
use crate::instrument::abi::PAGE;
use crate::instrument::bells::{self, Bell, Wiring};
use crate::instrument::live_abi::MOST_BELLS;
use crate::target::memory::Write;
use crate::target::space::Mapping;
use crate::x86::{CALL, JUMP, JUMP_BYTES, RETURN, near};

const BYTES: usize = JUMP_BYTES as usize;

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn extent((address, bytes): Write) -> Range<u64> {
    address..address + bytes.len() as u64
}

impl Patient<'_> {
    fn has(&self, (address, bytes): Write) -> bool {
        let mut now = vec![0; bytes.len()];
        self.memory().read_into(address, &mut now).is_ok() && now == bytes
    }

    /// Whether nothing else has the bytes that it needs.
    fn has_room_for(&self, wiring: &Wiring, text: &Mapping) -> bool {
        let is_usable = |(address, bytes): &(u64, Vec<u8>)| {
            let linked = text.place(crate::profile::RuntimeAddr(*address)).address.0;
            let unused = if wiring.slot == Some(*address) {
                vec![0; bytes.len()]
            } else {
                // The file has no code where the far jump goes.
                text.code.read(linked..linked + bytes.len() as u64)
            };
            self.has((*address, bytes)) || self.has((*address, &unused))
        };
        let address = wiring.address();
        (self.has((address, wiring.original())) || self.has((address, wiring.changed())))
            && wiring.lasting.iter().all(is_usable)
    }

    /// Adds a bell to a list, unless it has no room. A library that could be unloaded just before we wrote to it gets none.
    pub fn wire(&self, list: &mut Vec<Wiring>, text: &Mapping, bell: Bell) -> bool {
        let Some(new) = bell.wire(text, self.ringer()) else { return false };
        if list.iter().any(|old| old.address() == new.address()) {
            return true;
        }
        let clashes = |old: &Wiring| {
            old.writes().any(|one| {
                new.writes().any(|other| one != other && overlap(&extent(one), &extent(other)))
            })
        };
        let fits =
            list.len() < MOST_BELLS && !list.iter().any(clashes) && self.has_room_for(&new, text);
        list.extend(fits.then_some(new));
        fits
    }

    /// Each step leaves the program whole, and only the last switches a bell on.
    pub fn place(&self, bells: &[Wiring]) -> Result<()> {
        let mut steps = <[Vec<Write>; 3]>::default();
        for wiring in bells.iter().filter(|wiring| !self.has((wiring.address(), wiring.changed())))
        {
            let lasting = wiring.lasting.iter().map(|(address, bytes)| (*address, &bytes[..]));
            steps[0].extend(lasting.filter(|&write| !self.has(write)));
            let (first, rest) = wiring.changed().split_at(1);
            steps[1].push((wiring.address() + 1, rest));
            steps[2].push((wiring.address(), first));
        }
        self.memory().write_steps(&steps)
    }

    fn restore(&self, originals: &[Write]) -> Result<()> {
        let first = originals.iter().map(|&(address, bytes)| (address, &bytes[..1]));
        let rest = originals.iter().map(|&(address, bytes)| (address + 1, &bytes[1..]));
        self.memory().write_steps(&[first.collect(), rest.collect()])
    }

    pub fn remove<'w>(&self, bells: impl Iterator<Item = &'w Wiring>) -> Result<()> {
        let present = bells.filter(|wiring| self.has((wiring.address(), wiring.changed())));
        self.restore(&Vec::from_iter(present.map(|wiring| (wiring.address(), wiring.original()))))
    }

    /// Whether these bytes are a bell, or one that is half written, where the file has those.
    fn is_bell(
        &self,
        text: &Mapping,
        address: u64,
        now: [u8; BYTES],
        original: [u8; BYTES],
    ) -> bool {
        const COMPARE: u8 = 0x3d;
        let ([opcode, operand @ ..], ringer) = (now, self.ringer());
        let target = (address + JUMP_BYTES).wrapping_add_signed(i32::from_le_bytes(operand).into());
        let is_in_slot = || bells::slots(text).is_some_and(|slots| slots.contains(&target));
        match (original[0], opcode) {
            (RETURN, RETURN | JUMP) => target == ringer.plain || is_in_slot(),
            (CALL, CALL) => is_in_slot(),
            (COMPARE, COMPARE | CALL) => {
                near(JUMP, target, ringer.comparing).is_some_and(|spare| self.has((target, &spare)))
            }
            _ => false,
        }
    }

    /// Takes out the bells that an earlier recorder has left, for which there is no list any more.
    pub fn remove_leftovers(&self) -> Result<()> {
        let mut found = Vec::new();
        for text in permanent(self.process).into_iter().filter(|text| text.is_whole()) {
            let pages = text
                .addresses
                .clone()
                .step_by(PAGE)
                .zip(self.memory().changed_pages(&text.addresses));
            for (page, _) in pages.filter(|&(_, is_changed)| is_changed) {
                let linked = text.place(crate::profile::RuntimeAddr(page)).address.0;
                let code = text.code.main_code().map_or(0..0, |code| code.addresses.clone());
                let linked = linked.max(code.start)..code.end.min(linked + (PAGE + BYTES) as u64);
                let Some(start) = text.runtime(crate::profile::ElfAddr(linked.start)) else {
                    continue;
                };
                let original = text.code.read(linked);
                let mut now = vec![0; original.len()];
                self.memory().read_into(start.0, &mut now)?;
                for offset in memchr::memchr3_iter(RETURN, CALL, 0x3d, &original) {
                    let address = start.0 + offset as u64;
                    if let (Some(&now), Some(&original)) =
                        (now[offset..].first_chunk(), original[offset..].first_chunk())
                        && now != original
                        && self.is_bell(text, address, now, original)
                    {
                        found.push((address, original));
                    }
                }
            }
        }
        self.restore(&Vec::from_iter(found.iter().map(|(address, bytes)| (*address, &bytes[..]))))
    }
}
