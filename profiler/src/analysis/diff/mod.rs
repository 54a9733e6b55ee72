//! Comparing two profiles, whose functions are matched by name.

mod amounts;
mod check;
mod lines;

use std::collections::{BTreeMap, BTreeSet};

pub use amounts::{FunctionChange, MeasureChange, Scope};
use anyhow::{Context, Result};
pub use check::{Checks, InstructionCheck};
pub use lines::LineChange;
use rustc_hash::FxHashMap;

use super::latency::Latency;
use super::spread::{self, Spread};
use super::{
    Filter, FunctionTotals, MeasureTotals, Selection, Steering, Totals, Window, names,
    sampling_error,
};
use crate::profile::{Choice, Function, FunctionId, MeasureId, Module, Profile};

/// A function's name, and its module's if both profiles have that.
type Key = (String, String);

/// A time in the old profile and in the new, as seconds or as shares of each program's time.
#[derive(Clone, Copy)]
pub struct Times {
    pub values: [f64; 2],
    /// The 95% sampling error of the change, or the error that the spread of the runs gives if that
    /// is larger.
    pub error: f64,
}

impl Times {
    pub fn change(self) -> f64 {
        self.values[1] - self.values[0]
    }

    pub fn is_within_error(self) -> bool {
        self.change().abs() <= self.error
    }
}

/// A count in the old profile and in the new.
#[derive(Clone, Copy, Default)]
pub struct Counts(pub [Option<u64>; 2]);

impl Counts {
    pub fn change(self) -> Option<i128> {
        Some(i128::from(self.0[1]?) - i128::from(self.0[0]?))
    }

    /// Whether it grew by more than `percent`, which any growth from 0 does.
    pub fn exceeds(self, percent: f64) -> bool {
        let old = self.0[0].unwrap_or(0) as f64;
        self.change().is_some_and(|change| 100.0 * change as f64 > percent * old)
    }
}

/// A function's self time, and its total time.
pub type OwnAndTotal = [Times; 2];

pub struct Change {
    pub name: String,
    pub module: String,
    /// Another module has a function of this name.
    pub has_namesake: bool,
    /// Whether each profile has it.
    pub seen: [bool; 2],
    pub calls: Counts,
    /// `None` unless both profiles were sampled.
    pub seconds: Option<OwnAndTotal>,
    pub shares: Option<OwnAndTotal>,
    pub latency: [Option<Latency>; 2],
    /// The calls from each caller, the greatest change first.
    pub callers: Vec<(String, Counts)>,
}

impl Change {
    /// Whether one profile has a count of its calls, and the other none.
    pub fn is_half_counted(&self) -> bool {
        self.calls.0[0].is_some() != self.calls.0[1].is_some()
    }
}

/// One of the two profiles, in which the functions that share a key have been made one.
pub struct Side {
    pub profile: Profile,
    pub totals: Totals,
    pub window: Option<Window>,
    selection: Selection,
    /// From before functions were made one, since only some of those may have been counted.
    measures: Vec<MeasureTotals>,
    /// What its `--count` would choose among functions that it does not have.
    choice: Choice,
    spread: Spread,
    latencies: FxHashMap<FunctionId, Latency>,
    keys: Vec<Key>,
    /// The function that stands for each key.
    functions: FxHashMap<Key, FunctionId>,
    /// Where each function's row is in `totals`.
    rows: FxHashMap<FunctionId, usize>,
}

/// `libm.so` for `libm.so.6`, so that a library matches its next version.
fn lasting_name(module: &Module) -> &str {
    let name = module.name();
    name.find(".so.").map_or(name, |at| &name[..at + ".so".len()])
}

impl Side {
    fn new(
        (mut profile, window): (Profile, Option<Window>),
        shared: &BTreeSet<String>,
        (filter, steering): (&Filter, &Steering),
        inlines: bool,
    ) -> Result<Side> {
        let chosen = Selection { window, ..filter.select_threads(&profile)? };
        filter.note_idle_values(&mut profile, inlines);
        let focus = steering.apply(&mut profile, &chosen, inlines);
        let key = |function: &Function| {
            let module = shared.get(lasting_name(&profile[function.module]));
            (names::lasting(&function.name), module.cloned().unwrap_or_default())
        };
        let keys: Vec<_> = profile.functions.iter().map(key).collect();
        let measures = (0..profile.measures.len()).map(MeasureId::at);
        let measures =
            Vec::from_iter(measures.map(|id| MeasureTotals::new(&profile, &chosen, id, inlines)));
        let mut ids: Vec<_> = (0..keys.len()).map(FunctionId::at).collect();
        ids.sort_by_cached_key(|&id| {
            let function = &profile[id];
            let has_amount = measures.iter().any(|measure| measure.covers(&profile, function));
            (function.instrumented, !function.inlined, has_amount)
        });
        let functions: FxHashMap<_, _> =
            ids.into_iter().map(|id| (keys[id.index()].clone(), id)).collect();
        let stand_ins: Vec<_> = keys.iter().map(|key| functions[key]).collect();
        for location in &mut profile.locations {
            let inlined = location.lines.iter_mut().map(|line| &mut line.function);
            inlined.chain([&mut location.function]).for_each(|id| *id = stand_ins[id.index()]);
        }
        let selection =
            Selection { window: chosen.window, focus, ..filter.select_threads(&profile)? };
        let totals = Totals::of(&profile, &selection, inlines);
        let spread = Spread::of(&profile, &selection, inlines);
        let latencies = Latency::of(&profile, &selection)
            .into_iter()
            .map(|latency| (latency.id, latency))
            .collect();
        let rows = totals.functions.iter().zip(0..).map(|(row, at)| (row.id, at)).collect();
        Ok(Side {
            choice: Choice::new(&totals.counted.patterns),
            profile,
            totals,
            window: selection.window.clone(),
            selection,
            measures,
            spread,
            latencies,
            keys,
            functions,
            rows,
        })
    }

    fn row(&self, key: &Key) -> Option<&FunctionTotals> {
        Some(&self.totals.functions[*self.rows.get(self.functions.get(key)?)?])
    }

    /// The totals of a measure, if it was counted.
    pub fn measure_named(&self, name: &str) -> Option<&MeasureTotals> {
        let measure = &self.measures[self.profile.measure_named(name)?.index()];
        measure.total.map(|_| measure)
    }

    fn counted_modules(&self, measure: &MeasureTotals) -> BTreeSet<&str> {
        measure.modules().map(|id| lasting_name(&self.profile[id])).collect()
    }

    /// Unlike a program, a library has the same name in each build.
    fn counted_libraries(&self, measure: &MeasureTotals) -> BTreeSet<&str> {
        let mut names = self.counted_modules(measure);
        for &id in self.profile.processes.iter().flat_map(|process| &process.executables) {
            names.remove(lasting_name(&self.profile[id]));
        }
        names
    }

    /// The seconds that one sample stands for, if any run was sampled.
    fn period(&self) -> Option<f64> {
        let rates = self.totals.runs.iter().map(|&id| self.profile[id].frequency);
        rates.filter(|&rate| rate > 0).min().map(|rate| 1.0 / f64::from(rate))
    }

    /// Whether it would have counted the calls of a function that only the other profile has measured.
    fn would_count(&self, function: &Function, key: &Key) -> bool {
        let (counted, (_, module)) = (&self.totals.counted, key);
        // A profile lists the functions that could not be counted, even if they never ran.
        if let Some(own) =
            self.functions.get(key).map(|&id| &self.profile[id]).filter(|own| !own.inlined)
        {
            return counted.has(own);
        }
        let is_chosen = counted.patterns.is_empty()
            || function.chosen_by.iter().any(|pattern| counted.patterns.contains(pattern))
            || self.choice.has_any_name(function);
        let is_its_module = |&id| module.is_empty() || lasting_name(&self.profile[id]) == module;
        function.instrumented && is_chosen && counted.modules.iter().any(is_its_module)
    }
}

pub struct Comparison {
    /// The old profile and the new.
    pub sides: [Side; 2],
    /// In the order of their names.
    pub functions: Vec<Change>,
    /// The measures that both profiles have counted, in the order of the new profile.
    pub measures: Vec<MeasureChange>,
}

impl Comparison {
    /// Each profile comes with the window that it has been cut down to.
    pub fn of(
        [old, new]: [(Profile, Option<Window>); 2],
        filter: &Filter,
        steering: &Steering,
        inlines: bool,
    ) -> Result<Comparison> {
        steering.check(&[&old.0, &new.0])?;
        let modules = |profile: &Profile| -> BTreeSet<_> {
            profile.modules.iter().map(|module| lasting_name(module).to_owned()).collect()
        };
        let shared = &modules(&old.0) & &modules(&new.0);
        let sides = [
            Side::new(old, &shared, (filter, steering), inlines).context("in the old profile")?,
            Side::new(new, &shared, (filter, steering), inlines).context("in the new profile")?,
        ];
        let [old, new] = sides.each_ref().map(|side| filter.select(&side.profile, inlines));
        old.or(new)?;

        let mut chosen = BTreeMap::<_, BTreeMap<_, [u64; 2]>>::new();
        for side in &sides {
            let passes = filter.functions(&side.profile, inlines);
            let keys = side.keys.iter().enumerate();
            let keys = keys.filter(|&(at, _)| passes.as_ref().is_none_or(|passes| passes[at]));
            chosen.extend(keys.map(|(_, key)| (key, BTreeMap::new())));
        }
        for (at, side) in sides.iter().enumerate() {
            for arc in &side.totals.arcs {
                if let Some(callers) = chosen.get_mut(&side.keys[arc.callee.index()]) {
                    let (caller, _) = &side.keys[arc.caller.index()];
                    callers.entry(caller).or_default()[at] += arc.calls.unwrap_or(0);
                }
            }
        }
        let keys = BTreeSet::from_iter(chosen.keys().copied());
        let declared = sides[1].profile.measures.iter();
        let measures = declared
            .filter_map(|measure| MeasureChange::of(&sides, measure, &keys, inlines))
            .collect();
        let periods = sides[0].period().zip(sides[1].period());
        let period = periods.map(|(old, new)| old.max(new));
        let change = |(key, callers)| compare(&sides, key, callers, period);
        let mut functions: Vec<_> = chosen.into_iter().filter_map(change).collect();
        for namesakes in
            functions.chunk_by_mut(|a, b| a.name == b.name).filter(|group| group.len() > 1)
        {
            namesakes.iter_mut().for_each(|change| change.has_namesake = true);
        }
        Ok(Comparison { sides, functions, measures })
    }

    /// The calls of the functions that both profiles counted.
    pub fn calls(&self) -> Counts {
        let known = self.functions.iter().filter(|row| row.calls.change().is_some());
        let is_any = known.clone().next().is_some();
        Counts(
            [0, 1].map(|at| is_any.then(|| known.clone().filter_map(|row| row.calls.0[at]).sum())),
        )
    }

    /// Whether both sides have several runs of a command, so that errors come from their spread.
    pub fn has_spread(&self) -> bool {
        has_spread(&self.sides)
    }

    pub fn is_estimated(&self) -> bool {
        self.sides.iter().any(|side| side.totals.is_estimated)
    }
}

fn has_spread(sides: &[Side; 2]) -> bool {
    sides.iter().all(|side| side.spread.freedom() > 0)
}

/// `period` is the seconds of one sample.
fn times(sides: &[Side; 2], key: &Key, period: f64, as_shares: bool) -> OwnAndTotal {
    let unit = |side: &Side| if as_shares { side.totals.program_cost().max(period) } else { 1.0 };
    [0, 1].map(|which| {
        // Each is the value, its sampling error, and its variance between runs.
        let [old, new] = sides.each_ref().map(|side| {
            let Some(row) = side.row(key) else { return [0.0; 3] };
            let measures = [(row.self_cost, row.self_samples), (row.total_cost, row.total_samples)];
            let ((seconds, samples), unit) = (measures[which], unit(side));
            let share = if as_shares { seconds / unit } else { 0.0 };
            let variance = side.spread.variance(row.id, which, share) / (unit * unit);
            [seconds / unit, sampling_error(seconds, samples) / unit, variance]
        });
        let freedom = sides.iter().map(|side| side.spread.freedom()).sum();
        let spread = if has_spread(sides) { spread::error([old[2], new[2]], freedom) } else { 0.0 };
        // One period more makes up for the normal approximation, where samples are few.
        let slack = period / unit(&sides[0]).min(unit(&sides[1]));
        Times { values: [old[0], new[0]], error: old[1].hypot(new[1]).max(spread) + slack }
    })
}

fn compare(
    sides: &[Side; 2],
    key: &Key,
    callers: BTreeMap<&String, [u64; 2]>,
    period: Option<f64>,
) -> Option<Change> {
    let rows = sides.each_ref().map(|side| side.row(key));
    let (profile, id) =
        [1, 0].into_iter().find_map(|at| Some((&sides[at].profile, rows[at]?.id)))?;
    let calls = [0, 1].map(|at| match rows[at] {
        Some(row) if !sides[at].profile[row.id].inlined => row.calls,
        _ => sides[at].would_count(&profile[id], key).then_some(0),
    });
    let counts = |from: [u64; 2]| Counts([0, 1].map(|at| calls[at].map(|_| from[at])));
    let callers = callers.into_iter().filter(|(_, from)| *from != [0, 0]);
    let mut callers: Vec<_> = callers.map(|(name, from)| (name.clone(), counts(from))).collect();
    callers.sort_by_key(|(_, counts)| -counts.change().unwrap_or(0).abs());
    Some(Change {
        name: key.0.clone(),
        module: profile[profile[id].module].name().into(),
        has_namesake: false,
        seen: rows.map(|row| row.is_some()),
        calls: Counts(calls),
        seconds: period.map(|period| times(sides, key, period, false)),
        shares: period.map(|period| times(sides, key, period, true)),
        latency: [0, 1].map(|at| sides[at].latencies.get(&rows[at]?.id).cloned()),
        callers,
    })
}
