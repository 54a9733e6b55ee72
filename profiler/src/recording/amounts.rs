//! From the counters of copies to a profile's instructions, branches and regions.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::instrument::stubs::{Ledger, Plan, Plans, Totals};
use crate::profile::{
    Amounts, Block, BlockId, Builder, Coverage, CoverageId, ElfAddr, Measure, MeasureId, Region,
    RegionId, Series,
};
use crate::replay::{ArcKey, Departure, ExecutionKey, Measurements, Note, RegionKey};
use crate::symbolize::{Lines, Namer, demangle};
use crate::target::files::{Code, CodeId};
use crate::target::space::Place;
use crate::x86::decode;

fn ledger_of(plan: &Option<Arc<Plan>>) -> Option<&Ledger> {
    plan.as_ref()?.ledger.as_ref()
}

/// Works out the counts of one file in one thread and region, and corrects its arcs for the signals whose handlers
/// have not come back.
fn add_up(measurements: &mut Measurements, key: ExecutionKey, ledger: &Ledger) -> Totals {
    let (executed, mut totals) = (&measurements.executions[&key], Totals::default());
    for (stretch, times) in
        Series::from_iter(executed.stretches.iter().flat_map(Series::iter)).iter()
    {
        totals.add(ledger, stretch as u32, times.into());
    }
    let mut corrections = FxHashMap::<ArcKey, i128>::default();
    for (&Departure { address, offset }, &times) in &executed.departures {
        let Some(first) = totals.depart(ledger, address, offset, times) else { continue };
        for (_, stretch) in ledger.chain(first).filter(|(_, stretch)| stretch.callee != 0) {
            let place = |address: u32| Place { code: key.file, address: ElfAddr(address.into()) };
            let (caller, callee) = (place(stretch.end - 1), place(stretch.callee));
            let arc = ArcKey { thread: key.thread, region: key.region, caller, callee };
            *corrections.entry(arc).or_default() -= times;
        }
    }
    for (arc, by) in corrections {
        let calls = measurements.arcs.entry(arc).or_default();
        calls.correct(by);
        if calls.total() == 0 {
            measurements.arcs.swap_remove(&arc);
        }
    }
    totals
}

/// The counts of a recording, before its code has been named.
pub struct Unnamed<'a> {
    plans: &'a Plans,
    totals: Vec<(ExecutionKey, Totals)>,
}

/// Makes the blocks of one file.
struct Blocks<'a, 'b> {
    namer: &'a mut Namer<'b>,
    /// The file's code, and where that begins.
    code: Vec<u8>,
    start: u64,
    known: FxHashMap<(u32, u32), BlockId>,
}

impl Blocks<'_, '_> {
    /// `None` if the file no longer has that code.
    fn of(
        &mut self,
        start: u32,
        end: u32,
        lines: &mut Lines,
        tables: &mut Builder,
    ) -> Option<BlockId> {
        if let Some(&block) = self.known.get(&(start, end)) {
            return Some(block);
        }
        let offset = |address: u32| (u64::from(address) - self.start) as usize;
        let code = decode(self.code.get(offset(start)..offset(end))?, start.into());
        let addresses = code.into_iter().map(|instruction| ElfAddr(instruction.ip()));
        let locations = self.namer.locate_run(addresses, lines, tables);
        let block = tables.block(Block { locations });
        self.known.insert((start, end), block);
        Some(block)
    }
}

/// What goes into the profile.
#[derive(Default)]
pub struct Named {
    pub amounts: Vec<Amounts>,
    /// By file.
    pub coverages: FxHashMap<CodeId, Vec<CoverageId>>,
    /// For each of the measurements' regions.
    pub regions: Vec<RegionId>,
    pub notes: Vec<Note>,
}

impl Named {
    pub fn region(&self, region: Option<RegionId>) -> Option<RegionId> {
        Some(self.regions[region?.index()])
    }
}

impl<'a> Unnamed<'a> {
    pub fn of(measurements: &mut Measurements, plans: &'a Plans) -> Unnamed<'a> {
        let mut totals = Vec::new();
        for key in Vec::from_iter(measurements.executions.keys().copied()) {
            if let Some(ledger) = ledger_of(&plans.get(key.file)) {
                totals.push((key, add_up(measurements, key, ledger)));
            }
        }
        Unnamed { plans, totals }
    }

    fn name_regions(
        &self,
        keys: &[RegionKey],
        images: &[Code],
        tables: &mut Builder,
        named: &mut Named,
    ) {
        for &RegionKey { function, outer } in keys {
            let code = images.iter().find(|code| code.id == function.code);
            let selected = code.map(|code| self.plans.regions.of(code)).unwrap_or_default();
            let found =
                selected.iter().find(|found| found.symbol.addresses.start == function.address.0);
            let name = found.map(|found| {
                found.asked_as.clone().unwrap_or_else(|| demangle(&found.symbol.name))
            });
            let region = tables.region(Region {
                pattern: found
                    .and_then(|found| found.patterns.first().cloned())
                    .unwrap_or_default(),
                function: name.unwrap_or_else(|| "[unknown]".into()),
                outer: named.region(outer),
            });
            named.regions.push(region);
        }
    }

    /// Adds the rows of one file. `measures` are the instructions and the taken branches.
    fn name_file(
        &self,
        code: &Code,
        blocks: &mut Blocks,
        [instructions, branches]: [MeasureId; 2],
        (lines, tables): (&mut Lines, &mut Builder),
        named: &mut Named,
    ) -> Option<()> {
        let plan = self.plans.get(code.id);
        let ledger = ledger_of(&plan)?;
        for (key, totals) in self.totals.iter().filter(|(key, _)| key.file == code.id) {
            let (mut ran, mut taken) = (Vec::new(), Vec::new());
            for run in totals.runs(ledger).into_iter().filter(|run| ledger.covers(run.start.into()))
            {
                ran.push((blocks.of(run.start, run.end, lines, tables)?.0.into(), run.times));
            }
            for (address, times) in totals.taken(ledger) {
                if ledger.covers(address.into()) {
                    taken.push((blocks.of(address, address + 1, lines, tables)?.0.into(), times));
                }
            }
            let rows = [(instructions, ran), (branches, taken)].into_iter();
            for (measure, amounts) in rows.filter(|(_, amounts)| !amounts.is_empty()) {
                let (region, by_block) = (named.region(key.region), Series::from_iter(amounts));
                named.amounts.push(Amounts { thread: key.thread, region, measure, by_block });
            }
        }
        Some(())
    }

    /// The namers must have been told of all callees.
    pub fn name(
        self,
        measurements: &Measurements,
        images: &[Code],
        namers: &mut BTreeMap<CodeId, Namer>,
        lines: &mut Lines,
        tables: &mut Builder,
    ) -> Named {
        let mut named = Named::default();
        self.name_regions(
            &Vec::from_iter(measurements.regions.iter().copied()),
            images,
            tables,
            &mut named,
        );
        if !self.plans.counts_instructions {
            return named;
        }
        // A block has about four instructions, and most threads run the same ones.
        let mut most = FxHashMap::<CodeId, usize>::default();
        for (key, totals) in &self.totals {
            let blocks = most.entry(key.file).or_default();
            *blocks = totals.blocks().max(*blocks);
        }
        tables.reserve(0, 5 * most.values().sum::<usize>());
        let measures =
            [Measure::instructions(), Measure::taken_branches()].map(|kind| tables.measure(kind));
        for code in images {
            let plan = self.plans.get(code.id);
            let ledger = ledger_of(&plan).filter(|ledger| ledger.counts_instructions);
            let (Some(ledger), Some(namer), Some(text)) =
                (ledger, namers.get_mut(&code.id), code.main_code())
            else {
                continue;
            };
            let (module, rows) = (namer.module, named.amounts.len());
            let (bytes, start) = (code.read(text.addresses.clone()), text.addresses.start);
            let blocks = &mut Blocks { namer, code: bytes, start, known: FxHashMap::default() };
            if self.name_file(code, blocks, measures, (lines, tables), &mut named).is_none() {
                named.amounts.truncate(rows);
                named.notes.push(Note::RewrittenCode(code.name().into()));
                continue;
            }
            let ranges = || ledger.covered.iter().map(|&[start, end]| start.into()..end.into());
            let coverages =
                measures.map(|measure| tables.coverage(Coverage::new(measure, module, ranges())));
            named.coverages.insert(code.id, coverages.into());
        }
        named
    }
}
