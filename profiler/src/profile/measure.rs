//! Measures: what a profile counts at each instruction, beside time and calls.
//!
//! A profile declares its measures with their units. Analysis, reports and exports take them as they come, so a
//! new one needs only a constructor here and a recorder that fills in [`Amounts`] and a [`Coverage`].

use std::ops::Range;

use super::{
    BlockId, ElfAddr, LocationId, MeasureId, ModuleId, Profile, RegionId, Series, ThreadId,
};

/// How often an instruction ran.
pub const INSTRUCTIONS: &str = "instructions";
/// How often a conditional branch jumped.
pub const TAKEN_BRANCHES: &str = "taken_branches";
/// The unit of a measure that counts events.
const COUNT: &str = "count";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Measure {
    /// A plural in lower case, with underscores. `--metric` takes it, and JSON's fields are named after it.
    pub name: String,
    /// As pprof names units, such as `count` or `bytes`.
    pub unit: String,
}

impl Measure {
    pub fn instructions() -> Measure {
        Measure { name: INSTRUCTIONS.into(), unit: COUNT.into() }
    }

    pub fn taken_branches() -> Measure {
        Measure { name: TAKEN_BRANCHES.into(), unit: COUNT.into() }
    }

    /// What a sentence calls it.
    pub fn noun(&self) -> String {
        self.name.replace('_', " ")
    }

    /// The word that follows an amount of it.
    pub fn unit_word(&self) -> String {
        if self.unit == COUNT { self.noun() } else { self.unit.clone() }
    }
}

/// Instructions that follow each other, and that all have the same amount. Blocks may overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub locations: Vec<LocationId>,
}

/// The amounts of one measure in one thread and region.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts {
    pub thread: ThreadId,
    /// The innermost region that was open. No amount is in two rows.
    pub region: Option<RegionId>,
    pub measure: MeasureId,
    /// Each instruction of a block has that block's amount.
    pub by_block: Series,
}

impl Amounts {
    pub fn iter(&self) -> impl Iterator<Item = (BlockId, u64)> {
        self.by_block.iter().map(|(block, amount)| (BlockId(block as u32), amount))
    }
}

/// The functions of one module for which a measure is exact. The others have no amount, which is not 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coverage {
    pub measure: MeasureId,
    pub module: ModuleId,
    /// The starts and ends of ranges, in turn and in rising order.
    pub bounds: Vec<ElfAddr>,
}

impl Coverage {
    /// The ranges may come in any order, and may overlap.
    pub fn new(
        measure: MeasureId,
        module: ModuleId,
        functions: impl IntoIterator<Item = Range<u64>>,
    ) -> Coverage {
        let mut ranges = Vec::from_iter(functions.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        let mut bounds: Vec<ElfAddr> = Vec::new();
        for range in ranges {
            match bounds.last_mut() {
                Some(end) if range.start <= end.0 => end.0 = end.0.max(range.end),
                _ => bounds.extend([ElfAddr(range.start), ElfAddr(range.end)]),
            }
        }
        Coverage { measure, module, bounds }
    }

    /// Whether it has the function that starts here.
    pub fn has(&self, start: ElfAddr) -> bool {
        self.bounds.partition_point(|&bound| bound <= start) % 2 == 1
    }
}

/// The time that a thread spends under a function of `--region`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    pub pattern: String,
    /// The name of the function that was entered. Empty if the region stands for all that the pattern matches.
    pub function: String,
    /// The region that was open then. It comes earlier in the table.
    pub outer: Option<RegionId>,
}

impl Region {
    pub fn name(&self) -> &str {
        if self.function.is_empty() { &self.pattern } else { &self.function }
    }
}

/// A circumstance of a run that changes the amounts of the same work, such as the processor's features.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    /// It fits the sentence "The runs differ in NAME".
    pub name: String,
    pub value: String,
}

impl Profile {
    pub fn measure_named(&self, name: &str) -> Option<MeasureId> {
        self.measures.iter().position(|measure| measure.name == name).map(MeasureId::at)
    }

    /// A region, and then those around it.
    pub fn regions_around(&self, innermost: Option<RegionId>) -> impl Iterator<Item = RegionId> {
        std::iter::successors(innermost, |&id| self[id].outer)
    }

    /// The sum of all amounts, of whatever measure.
    pub(super) fn sum_of_amounts(&self) -> u128 {
        let mut sum = 0_u128;
        for (block, amount) in self.amounts.iter().flat_map(Amounts::iter) {
            sum = sum.saturating_add(u128::from(amount) * self[block].locations.len() as u128);
        }
        sum
    }

    /// Makes it a profile in which no measure was counted.
    pub fn forget_amounts(&mut self) {
        self.amounts.clear();
        self.processes.iter_mut().for_each(|process| process.coverages.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coverage_has_the_starts_in_its_ranges_and_no_others() {
        let coverage =
            Coverage::new(MeasureId(0), ModuleId(0), [30..40, 10..20, 20..25, 32..34, 5..5]);
        assert_eq!(coverage.bounds, [10, 25, 30, 40].map(ElfAddr));
        let inside = (0..50).filter(|&address| coverage.has(ElfAddr(address)));
        assert!(inside.eq((10..25).chain(30..40)));
    }
}
