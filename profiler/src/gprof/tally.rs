//! The ticks and calls of a gmon file, by row.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Program, Settings, Table};
use crate::analysis::propagate::Call;
use crate::format::gmon::{Gmon, UNIT};

pub struct Tally {
    /// Ticks to a second.
    pub rate: f64,
    /// How many bytes a bin covers, as gprof rounds that.
    pub bin_bytes: u64,
    /// The ticks of all rows that the flat profile has.
    pub total: f64,
    pub ticks: Vec<f64>,
    /// One for each caller and callee, in the order in which the file first has them.
    pub calls: Vec<Call>,
    /// Calls that the code holds, and that were never made.
    pub unmade: Vec<Call>,
    /// By row, and in the order of their addresses.
    pub blocks: Vec<Vec<BlockCount>>,
}

#[derive(Clone, Copy)]
pub struct BlockCount {
    pub address: u64,
    pub count: u64,
}

/// A bin is shared among the rows that it covers, in proportion.
fn ticks_by_row(gmon: &Gmon, table: &Table) -> Vec<f64> {
    let mut sums = vec![0.0; table.rows.len()];
    for (layout, units, ticks) in gmon.bins() {
        let first = table.find(units.start.saturating_mul(UNIT)).unwrap_or(0);
        for (row, sum) in sums.iter_mut().enumerate().skip(first) {
            let addresses = table.addresses(row);
            let (start, end) = (addresses.start / UNIT, addresses.end / UNIT);
            if start >= units.end {
                break;
            }
            let overlap = end.min(units.end).saturating_sub(start.max(units.start));
            *sum += overlap as f64 * ticks as f64 / layout.scale();
        }
    }

    // gprof rounds a bin's edges but not its width, and so hands out a little more time than there
    // was. Its figures are kept for as long as the excess can't be seen.
    let (measured, given) = (gmon.ticks() as f64, sums.iter().sum::<f64>());
    if given - measured >= 0.5 || sums.iter().any(|&sum| sum > measured) {
        sums.iter_mut().for_each(|sum| *sum *= measured / given);
    }
    sums
}

type Pairs = IndexMap<(usize, usize), u64, FxBuildHasher>;

fn calls_by_row(gmon: &Gmon, table: &Table, program: Option<&Program>) -> Pairs {
    let mut pairs = Pairs::default();
    for (&(caller, callee), &count) in &gmon.arcs {
        let Some(callee) = table.find_function(callee.0) else { continue };
        let start = table.rows[callee].address;
        // gprof's own address is kept where it is in the right function, as -l then agrees too.
        let site = program.and_then(|program| program.call_site(gmon.origin, caller, start));
        let is_elsewhere = |site: &u64| table.find_function(*site) != table.find_function(caller.0);
        let caller = site.map(|site| site.0).filter(is_elsewhere).unwrap_or(caller.0);
        if let Some(caller) = table.find(caller) {
            *pairs.entry((caller, callee)).or_default() += count;
        }
    }
    pairs
}

/// Adds every direct call of a function, but for those of mcount.
fn add_static_calls(pairs: &mut Pairs, table: &Table, program: &Program) {
    for caller in 0..table.rows.len() {
        let calls = program
            .instructions(table.addresses(caller))
            .filter(|instruction| instruction.is_call_near());
        for target in calls.map(|call| call.near_branch_target()) {
            let callee =
                table.find_function(target).filter(|&row| table.rows[row].address == target);
            if let Some(callee) = callee
                && !program.image.is_counting(crate::profile::ElfAddr(target))
            {
                pairs.entry((caller, callee)).or_default();
            }
        }
    }
}

impl Tally {
    pub fn of(gmon: &Gmon, table: &Table, program: Option<&Program>, settings: &Settings) -> Tally {
        let mut ticks = ticks_by_row(gmon, table);
        let mut total = gmon.ticks() as f64;
        let chosen = settings.flat.apply(table).without_mcount(table);
        for (_, ticks) in ticks.iter_mut().enumerate().filter(|&(row, _)| !chosen.has(row)) {
            total -= std::mem::take(ticks);
        }
        // That subtraction of gprof's leaves the excess of all rows to the few that are chosen.
        let (given, most) = (ticks.iter().sum::<f64>(), ticks.iter().copied().fold(0.0, f64::max));
        let total = if most > 1.01 * total || given == 0.0 { given } else { total };

        let mut pairs = calls_by_row(gmon, table, program);
        let made = pairs.len();
        if let Some(program) = program.filter(|_| settings.static_calls) {
            add_static_calls(&mut pairs, table, program);
        }
        let deleted: Vec<_> = settings
            .deleted_arcs
            .iter()
            .map(|(from, to)| (from.rows(table), to.rows(table)))
            .collect();
        let [calls, unmade] = [&pairs[..made], &pairs[made..]].map(|pairs| {
            (pairs.iter().map(|(&(caller, callee), &count)| Call { caller, callee, count }))
                .filter(|call| {
                    !deleted.iter().any(|(from, to)| from[call.caller] && to[call.callee])
                })
                .collect()
        });

        let widest = gmon.histograms.keys().map(|layout| layout.scale() as u64).max();
        let (rate, bin_bytes) = (f64::from(gmon.rate.max(1)), widest.unwrap_or(0) * UNIT);
        let mut blocks = vec![Vec::new(); table.rows.len()];
        for (address, &count) in &gmon.blocks {
            if let Some(row) = table.find(address.0) {
                blocks[row].push(BlockCount { address: address.0, count });
            }
        }
        Tally { rate, bin_bytes, total, ticks, calls, unmade, blocks }
    }

    /// Whether each row has ticks or blocks, or takes part in a call.
    pub fn used(&self) -> Vec<bool> {
        let mut used: Vec<_> = self
            .ticks
            .iter()
            .zip(&self.blocks)
            .map(|(&ticks, blocks)| ticks > 0.0 || !blocks.is_empty())
            .collect();
        for call in &self.calls {
            (used[call.caller], used[call.callee]) = (true, true);
        }
        used
    }
}
