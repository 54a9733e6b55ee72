//! Writing gmon.out.
//!
//! gprof adds up repeated records in wider integers than the file has, so a count past 32 bits, or
//! a bin past 16, is split over several.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{
    ARC, BASIC_BLOCKS, DIMENSION, Gmon, HISTOGRAM, Layout, MAGIC, MAX_SIZE, UNIT, VERSION,
};

/// Bins this near each other share a record, since gprof walks all symbols for each record.
const JOINED_GAP: u64 = 4096;

/// A range of addresses, and the ticks in those of its bins that have any.
type Range = (Layout, Vec<(u64, u64)>);

/// How many records it takes to carry a number, with so much in each.
fn records(number: u64, most: impl Into<u64>) -> u64 {
    number.div_ceil(most.into()).max(1)
}

fn fullest(bins: &[(u64, u64)]) -> u64 {
    bins.iter().map(|&(_, ticks)| ticks).max().unwrap_or(0)
}

impl Gmon {
    /// gprof takes no ranges that overlap or differ in width, so a mixture is made exact.
    fn ranges(&self) -> Vec<Range> {
        if let Some((&layout, bins)) = self.histograms.first_key_value()
            && self.histograms.len() == 1
            && layout != Layout::EXACT
        {
            return vec![(layout, bins.iter().map(|(&bin, &ticks)| (bin, ticks)).collect())];
        }
        let mut exact = BTreeMap::<u64, u64>::new();
        for (_, units, ticks) in self.bins() {
            *exact.entry(units.start.midpoint(units.end - 1)).or_default() += ticks;
        }
        if exact.is_empty() && self.rate != 0 {
            exact.insert(0, 0);
        }
        let exact = Vec::from_iter(exact);
        let ranges = exact.chunk_by(|a, b| b.0 - a.0 <= JOINED_GAP / UNIT).map(|near| {
            let (first, end) = (near[0].0, near[near.len() - 1].0 + 1);
            let high = end.saturating_mul(UNIT);
            let layout = Layout { low: first * UNIT, high, bins: end - first };
            (layout, near.iter().map(|&(unit, ticks)| (unit - first, ticks)).collect())
        });
        ranges.collect()
    }

    /// A block's count is as wide as an address.
    fn most_in_block(&self) -> u64 {
        if self.machine.is_narrow { u32::MAX.into() } else { u64::MAX }
    }

    fn put_blocks(&self, file: &mut Vec<u8>) {
        let (machine, most) = (self.machine, self.most_in_block());
        file.push(BASIC_BLOCKS);
        machine.put(file, self.blocks.values().map(|&count| records(count, most)).sum(), 4);
        for (&address, &count) in &self.blocks {
            for record in 0..records(count, most) {
                machine.put(file, address.0, machine.address_bytes());
                machine.put(file, (count - record * most).min(most), machine.address_bytes());
            }
        }
    }

    /// Fails where the file would be past the limit on those that can be read.
    pub fn bytes_within_limit(&self) -> Result<Vec<u8>> {
        let histogram = |(layout, bins): &Range| {
            records(fullest(bins), u16::MAX).saturating_mul(41 + 2 * layout.bins)
        };
        let arcs = self.arcs.values().map(|&count| 21 * records(count, u32::MAX));
        let blocks = self.blocks.values().map(|&count| 16 * records(count, self.most_in_block()));
        let size = self
            .ranges()
            .iter()
            .map(histogram)
            .chain(arcs)
            .chain(blocks)
            .fold(25, u64::saturating_add);
        ensure!(size <= MAX_SIZE, "the counts are too large for a gmon file of at most 1 GiB");
        Ok(self.bytes())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (machine, width) = (self.machine, self.machine.address_bytes());
        let mut file = MAGIC.to_vec();
        machine.put(&mut file, VERSION.into(), 4);
        file.extend(self.origin.mark());
        for (layout, filled) in self.ranges() {
            for record in 0..records(fullest(&filled), u16::MAX) {
                file.push(HISTOGRAM);
                let (Layout { low, high, bins }, rate) = (layout, self.rate.into());
                for (number, length) in [(low, width), (high, width), (bins, 4), (rate, 4)] {
                    machine.put(&mut file, number, length);
                }
                file.extend(DIMENSION);
                let mut bins = vec![0_u16; layout.bins as usize];
                for &(bin, ticks) in &filled {
                    let rest = ticks.saturating_sub(record * u64::from(u16::MAX));
                    bins[bin as usize] = rest.try_into().unwrap_or(u16::MAX);
                }
                let order = if machine.is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                file.extend(bins.into_iter().flat_map(order));
            }
        }
        for (&(caller, callee), &count) in &self.arcs {
            for record in 0..records(count, u32::MAX) {
                let rest = count - record * u64::from(u32::MAX);
                file.push(ARC);
                machine.put(&mut file, caller.0, width);
                machine.put(&mut file, callee.0, width);
                machine.put(&mut file, rest.min(u32::MAX.into()), 4);
            }
        }
        if !self.blocks.is_empty() {
            self.put_blocks(&mut file);
        }
        file
    }
}
