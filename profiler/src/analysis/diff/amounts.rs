//! The changes in a measure: in all, in each region, and in their functions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::lines::{LineChange, changed_lines};
use super::{Counts, Key, Side};
use crate::analysis::measures::by_location;
use crate::analysis::regions::names_around;
use crate::analysis::{MeasureTotals, functions_at};
use crate::profile::{Amounts, FunctionId, LocationId, Measure};

/// A measure that both profiles have counted.
pub struct MeasureChange {
    pub measure: Measure,
    pub whole: Scope,
    /// In the order of their names.
    pub regions: Vec<Scope>,
    /// The functions that have an amount in one profile, and were not counted in the other.
    pub half_counted: Vec<String>,
}

/// All that was counted, or one region with those inside it.
pub struct Scope {
    pub region: Option<String>,
    /// A profile that never entered the region has no count.
    pub counts: Counts,
    /// The functions whose amounts changed, the greatest growth first.
    pub functions: Vec<FunctionChange>,
}

pub struct FunctionChange {
    pub name: String,
    pub module: String,
    pub is_in_program: bool,
    pub counts: Counts,
    /// The lines whose amounts changed, the greatest growth first.
    pub lines: Vec<LineChange>,
}

/// The amounts of one function's instructions in one profile.
type Instructions = Vec<(LocationId, u64)>;

/// One profile's part in the comparison of a measure.
struct SideAmounts<'a> {
    side: &'a Side,
    totals: &'a MeasureTotals,
    rows: Vec<&'a Amounts>,
    /// A row is in each of the regions around it.
    rows_by_region: BTreeMap<String, Vec<&'a Amounts>>,
}

impl<'a> SideAmounts<'a> {
    fn new(side: &'a Side, measure: &Measure) -> Option<SideAmounts<'a>> {
        let totals = side.measure_named(&measure.name)?;
        let rows = side.selection.amounts(&side.profile).filter(|row| row.measure == totals.id);
        let rows = Vec::from_iter(rows);
        let names = names_around(&side.profile);
        let mut rows_by_region = BTreeMap::<_, Vec<_>>::new();
        for &row in &rows {
            for name in row.region.iter().flat_map(|id| &names[id.index()]) {
                rows_by_region.entry(name.clone()).or_default().push(row);
            }
        }
        let is_same = side.profile[totals.id] == *measure;
        is_same.then_some(SideAmounts { side, totals, rows, rows_by_region })
    }

    fn rows_in(&self, region: Option<&String>) -> Option<&Vec<&'a Amounts>> {
        region.map_or(Some(&self.rows), |name| self.rows_by_region.get(name))
    }

    /// The functions that have an amount here, and none in the other profile because that did not count them.
    fn unseen_by(&self, other: &SideAmounts) -> impl Iterator<Item = &'a Key> {
        let (side, other_side) = (self.side, other.side);
        let mut blind = BTreeSet::new();
        for (function, key) in other_side.profile.functions.iter().zip(&other_side.keys) {
            if !function.inlined && !other.totals.covers(&other_side.profile, function) {
                blind.insert(key);
            }
        }
        // A function that is not counted anywhere can have a namesake that is.
        for id in other.totals.functions() {
            blind.remove(&other_side.keys[id.index()]);
        }
        let counted_modules = other_side.counted_modules(other.totals);
        self.totals.functions().map(|id| &side.keys[id.index()]).filter(move |key| {
            let (_, module) = key;
            blind.contains(key) || !module.is_empty() && !counted_modules.contains(&**module)
        })
    }
}

struct Comparer<'a> {
    sides: [SideAmounts<'a>; 2],
    /// The functions that pass the filters.
    chosen: &'a BTreeSet<&'a Key>,
    half_counted: BTreeSet<&'a Key>,
    inlines: bool,
}

impl Comparer<'_> {
    fn function(&self, key: &Key, instructions: [Instructions; 2]) -> Option<FunctionChange> {
        let sums = instructions.each_ref().map(|side| side.iter().map(|row| row.1).sum::<u64>());
        if sums[0] == sums[1] || self.half_counted.contains(key) {
            return None;
        }
        let profiles = self.sides.each_ref().map(|counted| &counted.side.profile);
        let latest = usize::from(!instructions[1].is_empty());
        let (profile, (location, _)) = (profiles[latest], instructions[latest][0]);
        let module = profile[profile[location].function].module;
        Some(FunctionChange {
            name: key.0.clone(),
            module: profile[module].name().into(),
            is_in_program: profile.program() == Some(module),
            counts: Counts(sums.map(Some)),
            lines: changed_lines(profiles, &instructions),
        })
    }

    fn scope(&self, region: Option<&String>) -> Scope {
        let mut by_function = BTreeMap::<&Key, [Instructions; 2]>::new();
        let mut counts = Counts::default();
        for (at, counted) in self.sides.iter().enumerate() {
            let Some(rows) = counted.rows_in(region) else { continue };
            let (Side { profile, keys, .. }, mut sum) = (counted.side, 0);
            let mut own = BTreeMap::<FunctionId, Instructions>::new();
            for (id, amount) in by_location(profile, rows.iter().copied()) {
                let function = functions_at(&profile[id], self.inlines).next();
                own.entry(function.unwrap_or(profile[id].function)).or_default().push((id, amount));
            }
            for (function, instructions) in own {
                let key = &keys[function.index()];
                if self.chosen.contains(key) {
                    sum += instructions.iter().map(|(_, amount)| amount).sum::<u64>();
                    by_function.entry(key).or_default()[at].extend(instructions);
                }
            }
            counts.0[at] = Some(sum);
        }
        let mut functions = Vec::new();
        if counts.change().is_some() {
            functions
                .extend(by_function.into_iter().filter_map(|(key, rows)| self.function(key, rows)));
        }
        functions.sort_by_key(|change| Reverse(change.counts.change()));
        Scope { region: region.cloned(), counts, functions }
    }
}

impl MeasureChange {
    /// `None` unless both sides have counted the measure.
    pub(super) fn of(
        [old, new]: &[Side; 2],
        measure: &Measure,
        chosen: &BTreeSet<&Key>,
        inlines: bool,
    ) -> Option<MeasureChange> {
        let [old, new] = [SideAmounts::new(old, measure)?, SideAmounts::new(new, measure)?];
        let unseen = old.unseen_by(&new).chain(new.unseen_by(&old));
        let half_counted = unseen.filter(|key| chosen.contains(key)).collect();
        let comparer = Comparer { sides: [old, new], chosen, half_counted, inlines };
        let regions = comparer.sides.iter().flat_map(|side| side.rows_by_region.keys());
        let regions = BTreeSet::from_iter(regions);
        Some(MeasureChange {
            measure: measure.clone(),
            whole: comparer.scope(None),
            regions: regions.into_iter().map(|name| comparer.scope(Some(name))).collect(),
            half_counted: comparer.half_counted.iter().map(|(name, _)| name.clone()).collect(),
        })
    }

    /// The whole, and then each region.
    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        [&self.whole].into_iter().chain(&self.regions)
    }
}
