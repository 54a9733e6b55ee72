//! Asking GNU gprof, and changing glibc's files for it.

use std::collections::BTreeMap;

use crate::Folder;

/// A line of gprof's flat profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct GprofRow {
    /// Self time.
    pub seconds: f64,
    /// Without the calls that a function makes to itself.
    pub calls: u64,
}

/// The bytes of a `gmon.out` from glibc: a header, one histogram and the arcs.
pub struct GmonFile(pub Vec<u8>);

const BINS: usize = 61;
const ARC_SIZE: usize = 21;

impl GmonFile {
    fn number(&self, offset: usize, size: usize) -> u64 {
        self.0[offset..][..size].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    /// The offset of the first arc.
    pub fn arcs(&self) -> usize {
        BINS + 2 * self.number(37, 4) as usize
    }

    /// Takes all samples out.
    pub fn clear_bins(&mut self) {
        let end = self.arcs();
        self.0[BINS..end].fill(0);
    }

    /// Sets the bin that holds an address.
    pub fn set_bin(&mut self, address: u64, ticks: u16) {
        let (low, high, bins) = (self.number(21, 8), self.number(29, 8), self.number(37, 4));
        let bin = ((address - low) * bins / (high - low)) as usize;
        self.0[BINS + 2 * bin..][..2].copy_from_slice(&ticks.to_le_bytes());
    }

    /// Sets the count of each arc into the function that starts at an address.
    pub fn set_counts(&mut self, callee: u64, count: u32) {
        for arc in (self.arcs()..self.0.len()).step_by(ARC_SIZE) {
            if (callee..callee + 24).contains(&self.number(arc + 9, 8)) {
                self.0[arc + 17..][..4].copy_from_slice(&count.to_le_bytes());
            }
        }
    }
}

impl Folder {
    /// Reads a file that glibc wrote.
    pub fn gmon(&self, name: &str) -> GmonFile {
        GmonFile(std::fs::read(self.path(name)).unwrap())
    }

    /// A program's symbols, according to nm.
    pub fn addresses(&self, program: &str) -> BTreeMap<String, u64> {
        let symbol = |line: &str| {
            Some((line.get(19..)?.to_owned(), u64::from_str_radix(&line[..16], 16).ok()?))
        };
        self.run(&format!("nm --defined-only {program}")).out.lines().filter_map(symbol).collect()
    }

    /// The flat profile of `gprof ARGUMENTS`, by function.
    #[track_caller]
    pub fn gprof(&self, arguments: &str) -> BTreeMap<String, GprofRow> {
        self.flat_profile("gprof", arguments)
    }

    /// The same from another command that takes gprof's arguments.
    #[track_caller]
    pub fn flat_profile(&self, command: &str, arguments: &str) -> BTreeMap<String, GprofRow> {
        let text = self.run(&format!("{command} -b -p {arguments}")).out;
        let row = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let seconds = words.get(2)?.parse().ok()?;
            let calls = words.get(3)?.parse().unwrap_or(0);
            Some((words.last()?.to_string(), GprofRow { seconds, calls }))
        };
        text.lines().filter_map(row).collect()
    }
}
