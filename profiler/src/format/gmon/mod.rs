//! gmon.out: a histogram of time by address, calls by caller and callee, and executions by basic block, for one module.

mod dialect;
mod extract;
mod files;
mod read;
pub mod symbols;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
pub use dialect::Machine;
pub use files::{Numbering, file_names, main_module};
use indexmap::IndexMap;
pub use read::{Records, decode};
use rustc_hash::FxBuildHasher;

use crate::profile::ElfAddr;

pub const MAGIC: &[u8; 4] = b"gmon";
const VERSION: u32 = 1;
const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
const BASIC_BLOCKS: u8 = 2;
const DIMENSION: &[u8; 16] = b"seconds\0\0\0\0\0\0\0\0s";
/// gprof measures code in units of so many bytes. Only bins of one unit are attributed exactly.
pub const UNIT: u64 = 2;
/// The most bytes that a file may have.
const MAX_SIZE: u64 = 1 << 30;

/// Who measured, and so which faults the figures can have. The header's spare bytes tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    Arcprof,
    /// glibc measured some of it, and arcprof added it up.
    Summed,
    Glibc,
}

impl Origin {
    fn mark(self) -> &'static [u8; 12] {
        match self {
            Origin::Arcprof => b"arcprof\0\0\0\0\0",
            Origin::Summed => b"arcprof sum\0",
            Origin::Glibc => &[0; 12],
        }
    }
}

/// How a histogram divides addresses among its bins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    pub low: u64,
    pub high: u64,
    pub bins: u64,
}

impl Layout {
    /// A bin for each unit of the address space. It holds every histogram that is as fine.
    pub const EXACT: Layout = Layout { low: 0, high: u64::MAX, bins: u64::MAX / UNIT };

    /// Units to a bin.
    pub fn scale(self) -> f64 {
        ((self.high - self.low) / UNIT) as f64 / self.bins as f64
    }

    /// The units that a bin covers, rounded as gprof rounds them. There is at least one.
    pub fn units(self, bin: u64) -> Range<u64> {
        if self == Layout::EXACT {
            return bin..bin + 1;
        }
        let edge = |bin: u64| self.low / UNIT + (self.scale() * bin as f64) as u64;
        edge(bin)..edge(bin + 1).max(edge(bin) + 1)
    }
}

/// Its ticks add up within 64 bits, and so do its calls and its executions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gmon {
    pub origin: Origin,
    pub machine: Machine,
    /// Ticks to a second, or 0 if there is no histogram.
    pub rate: u32,
    /// The ticks in each bin that has any.
    pub histograms: BTreeMap<Layout, BTreeMap<u64, u64>>,
    /// By caller and callee, in the order of the file, which settles ties in gprof's text.
    pub arcs: IndexMap<(ElfAddr, ElfAddr), u64, FxBuildHasher>,
    /// How often the code at each of these addresses ran.
    pub blocks: BTreeMap<ElfAddr, u64>,
}

impl Gmon {
    /// Each bin that has ticks, with its layout.
    pub fn bins(&self) -> impl Iterator<Item = (Layout, Range<u64>, u64)> {
        self.histograms.iter().flat_map(|(&layout, bins)| {
            bins.iter().map(move |(&bin, &ticks)| (layout, layout.units(bin), ticks))
        })
    }

    pub fn ticks(&self) -> u64 {
        self.histograms.values().flat_map(BTreeMap::values).sum()
    }

    /// Two rates are brought to the least that both divide, so that nothing is rounded.
    pub fn add(&mut self, other: Gmon) -> Result<()> {
        let [ours, theirs] = [self.rate, other.rate].map(|rate| u64::from(rate.max(1)));
        let (mut divisor, mut rest) = (ours, theirs);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        let (our_factor, their_factor) = (theirs / divisor, ours / divisor);
        let rate = u32::try_from(ours * our_factor).ok().with_context(|| {
            format!("its rate of {theirs} Hz has too little in common with the others' {ours} Hz")
        })?;
        let calls = |gmon: &Gmon| gmon.arcs.values().sum::<u64>();
        let executions = |gmon: &Gmon| gmon.blocks.values().sum::<u64>();
        let ticks =
            self.ticks().checked_mul(our_factor).zip(other.ticks().checked_mul(their_factor));
        (ticks.and_then(|(ours, theirs)| ours.checked_add(theirs)))
            .and(calls(self).checked_add(calls(&other)))
            .and(executions(self).checked_add(executions(&other)))
            .context("the sums need more than 64 bits")?;

        self.origin = self.origin.max(other.origin).min(Origin::Summed);
        self.rate = if self.rate == 0 && other.rate == 0 { 0 } else { rate };
        let bins = self.histograms.values_mut().flat_map(BTreeMap::values_mut);
        bins.for_each(|ticks| *ticks *= our_factor);
        for (layout, bins) in other.histograms {
            let sums = self.histograms.entry(layout).or_default();
            for (bin, ticks) in bins {
                *sums.entry(bin).or_default() += ticks * their_factor;
            }
        }
        for (ends, count) in other.arcs {
            *self.arcs.entry(ends).or_default() += count;
        }
        for (address, count) in other.blocks {
            *self.blocks.entry(address).or_default() += count;
        }
        Ok(())
    }
}

/// Whether gprof drops this symbol, and charges its time and calls to the one before.
pub fn is_misread(symbol: &str) -> bool {
    let known = |part: &str| part == "clone" || part == "constprop" || part.parse::<u32>().is_ok();
    !symbol.split('.').skip(1).all(known)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::ModuleId;
    use crate::profile::generate::{profiles, seeded};

    fn read(file: &[u8]) -> Result<Gmon> {
        decode(file, None).map(|(gmon, _)| gmon)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_file_reads_back_as_it_was_written(profile in profiles()) {
            let gmon = Gmon::of(&profile, ModuleId(0));
            let back = read(&gmon.bytes()).unwrap();
            prop_assert!(back.bins().eq(gmon.bins().filter(|bin| bin.2 > 0)));
            prop_assert_eq!((back.rate, back.arcs, back.blocks), (gmon.rate, gmon.arcs, gmon.blocks));
        }

        #[test]
        fn a_sum_at_two_rates_keeps_every_second(one in profiles(), rate in 1..5000_u32) {
            let seconds = |gmon: &Gmon| gmon.ticks() as f64 / f64::from(gmon.rate);
            let mut sum = Gmon::of(&one, ModuleId(0));
            let other = Gmon { rate, ..sum.clone() };
            let truth = seconds(&sum) + seconds(&other);
            sum.add(other).unwrap();
            prop_assert!((seconds(&sum) - truth).abs() <= 1e-9 * truth);
        }

        #[test]
        fn a_changed_byte_is_read_or_refused_with_an_offset(
            profile in profiles(), at in 0..90_usize, byte: u8,
        ) {
            let mut file = Gmon::of(&profile, ModuleId(0)).bytes();
            let at = at % file.len();
            file[at] = byte;
            match read(&file) {
                Ok(gmon) => prop_assert!(gmon.bins().all(|(_, units, _)| !units.is_empty())),
                Err(error) => prop_assert!(error.to_string().contains("offset"), "{error}"),
            }
        }
    }
}
