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

/// The bytes of a `gmon.out` from glibc, of any machine: a header, one histogram and the arcs.
pub struct GmonFile(pub Vec<u8>);

/// Where the histogram has its lowest address. Its highest follows, and then its number of bins and its rate.
const LOW: usize = 21;

impl GmonFile {
    /// The version in the header is 1.
    fn is_big_endian(&self) -> bool {
        self.0[4] == 0
    }

    /// The length of an address, by where the name of the unit is.
    fn word(&self) -> usize {
        if self.0[LOW + 16..].starts_with(b"seconds") { 4 } else { 8 }
    }

    fn number(&self, offset: usize, size: usize) -> u64 {
        let mut bytes = self.0[offset..][..size].to_vec();
        if !self.is_big_endian() {
            bytes.reverse();
        }
        bytes.into_iter().fold(0, |sum, byte| sum << 8 | u64::from(byte))
    }

    fn set_number(&mut self, offset: usize, size: usize, value: u32) {
        let mut bytes = value.to_le_bytes()[..size].to_vec();
        if self.is_big_endian() {
            bytes.reverse();
        }
        self.0[offset..][..size].copy_from_slice(&bytes);
    }

    fn bin_count(&self) -> u64 {
        self.number(LOW + 2 * self.word(), 4)
    }

    /// The offset of the first bin.
    fn bins(&self) -> usize {
        LOW + 2 * self.word() + 24
    }

    /// The offset of the first arc.
    pub fn arcs(&self) -> usize {
        self.bins() + 2 * self.bin_count() as usize
    }

    /// For each arc, an address near the start of its callee and the offset of its count.
    fn callees(&self) -> Vec<(u64, usize)> {
        let word = self.word();
        let arcs = (self.arcs()..self.0.len()).step_by(1 + 2 * word + 4);
        arcs.map(|arc| (self.number(arc + 1 + word, word), arc + 1 + 2 * word)).collect()
    }

    /// Takes all samples out.
    pub fn clear_bins(&mut self) {
        let bins = self.bins()..self.arcs();
        self.0[bins].fill(0);
    }

    /// Sets the bin that holds an address.
    pub fn set_bin(&mut self, address: u64, ticks: u16) {
        let [low, high] = [LOW, LOW + self.word()].map(|offset| self.number(offset, self.word()));
        let bin = ((address - low) * self.bin_count() / (high - low)) as usize;
        self.set_number(self.bins() + 2 * bin, 2, ticks.into());
    }

    /// Sets the count of each arc into the function that starts at an address.
    pub fn set_counts(&mut self, callee: u64, count: u32) {
        for (address, offset) in self.callees() {
            if (callee..callee + 24).contains(&address) {
                self.set_number(offset, 4, count);
            }
        }
    }
}

impl Folder {
    /// Reads a file that glibc wrote.
    pub fn gmon(&self, name: &str) -> GmonFile {
        GmonFile(std::fs::read(self.path(name)).unwrap())
    }

    /// Gives a few samples to each function that was called, in place of those that glibc took. On a busy machine
    /// those can all be in one function, and then GNU gprof gives that more than 100%.
    pub fn fix_samples(&self, name: &str) -> &Folder {
        let mut gmon = self.gmon(name);
        gmon.clear_bins();
        for (ticks, (callee, _)) in (1..=7).cycle().zip(gmon.callees()) {
            gmon.set_bin(callee, ticks);
        }
        self.write(name, &gmon.0);
        self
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
