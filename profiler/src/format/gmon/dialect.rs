//! Telling from its first bytes how a gmon file is written, which its header does not say.

use super::{ARC, BASIC_BLOCKS, HISTOGRAM, MAGIC, VERSION};

const BSD_VERSION: u32 = 0x51879;
const HEADER_BYTES: usize = 20;

/// How the machine that wrote a file writes its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Machine {
    /// Its addresses have 32 bits.
    pub is_narrow: bool,
    pub is_big_endian: bool,
}

impl Machine {
    pub fn address_bytes(self) -> usize {
        if self.is_narrow { 4 } else { 8 }
    }

    pub(super) fn number(self, bytes: &[u8]) -> u64 {
        let add = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
    }

    /// Appends the lowest bytes of a number.
    pub(super) fn put(self, file: &mut Vec<u8>, number: u64, length: usize) {
        if self.is_big_endian {
            file.extend(&number.to_be_bytes()[8 - length..]);
        } else {
            file.extend(&number.to_le_bytes()[..length]);
        }
    }

    fn word_at(self, file: &[u8], offset: usize) -> Option<u64> {
        Some(self.number(file.get(offset..offset + 4)?))
    }

    /// How well the records fit this machine: whether a histogram names its unit where it should,
    /// whether the last record ends with the bytes, and how far the tags are known ones.
    fn fit(self, start: &[u8]) -> (bool, bool, usize) {
        let (pair, mut at) = (2 * self.address_bytes(), HEADER_BYTES);
        loop {
            at += match start.get(at) {
                Some(&ARC) => 1 + pair + 4,
                Some(&BASIC_BLOCKS) => 5 + pair * self.word_at(start, at + 1).unwrap_or(0) as usize,
                Some(&HISTOGRAM) => {
                    let unit = start.get(at + 1 + pair + 8..).unwrap_or_default();
                    return (unit.starts_with(b"seconds"), false, at);
                }
                _ => return (false, at == start.len(), at.min(start.len())),
            };
        }
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let order = if self.is_big_endian { "big" } else { "little" };
        write!(out, "{}-bit {order}-endian", 8 * self.address_bytes())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// A header, and records with tags.
    Glibc,
    /// One histogram, and then the arcs. Most runtimes for bare metal write this.
    Bsd,
}

/// `None` if it is no gmon file. One that is damaged is taken to be for x86_64.
pub fn recognize(start: &[u8]) -> Option<(Dialect, Machine)> {
    let machines = [(true, true), (false, true), (true, false), (false, false)]
        .map(|(is_narrow, is_big_endian)| Machine { is_narrow, is_big_endian });
    if start.iter().zip(MAGIC).all(|(one, other)| one == other) {
        let fitting = machines
            .into_iter()
            .filter(|machine| machine.word_at(start, 4) == Some(VERSION.into()));
        return Some((
            Dialect::Glibc,
            fitting.max_by_key(|machine| machine.fit(start)).unwrap_or_default(),
        ));
    }
    let is_bsd = |machine: &Machine| {
        machine.word_at(start, 2 * machine.address_bytes() + 4) == Some(BSD_VERSION.into())
    };
    machines.into_iter().find(is_bsd).map(|machine| (Dialect::Bsd, machine))
}

#[cfg(test)]
mod tests {
    use super::super::{Gmon, Layout, decode};
    use super::*;
    use crate::profile::ElfAddr;

    #[test]
    fn each_machines_file_is_known_with_or_without_a_histogram() {
        for bits in 0..16 {
            let [is_narrow, is_big_endian, has_time, has_many] =
                [1, 2, 4, 8].map(|bit| bits & bit != 0);
            let arcs = (1..if has_many { 2000 } else { 2 })
                .map(|at| ((ElfAddr(0x8000 + 8 * at), ElfAddr(0x100 * at)), at));
            let gmon = Gmon {
                machine: Machine { is_narrow, is_big_endian },
                rate: if has_time { 100 } else { 0 },
                histograms: has_time
                    .then(|| (Layout::EXACT, [(0x4000, 7)].into()))
                    .into_iter()
                    .collect(),
                arcs: arcs.collect(),
                ..Gmon::default()
            };
            assert!(decode(&gmon.bytes()[..], None).unwrap().0 == gmon, "{bits}");
        }
    }
}
