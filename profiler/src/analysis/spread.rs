//! How much a function's time differs between runs of one command.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Selection, Totals};
use crate::profile::{FunctionId, Profile};

/// The bounds within which 99% of Student's t lies, from one degree of freedom on.
const STUDENT: [f64; 12] =
    [63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05];

/// Sums over some runs, of a time, of its square, and of its product with the program's time.
#[derive(Clone, Copy, Default)]
struct Moments {
    sum: f64,
    squares: f64,
    products: f64,
}

impl Moments {
    fn add(&mut self, seconds: f64, program_seconds: f64) {
        self.sum += seconds;
        self.squares += seconds * seconds;
        self.products += seconds * program_seconds;
    }
}

/// The runs of one command.
#[derive(Default)]
struct Repeats {
    runs: usize,
    program: Moments,
    /// The self time and the total time of each function.
    functions: FxHashMap<FunctionId, [Moments; 2]>,
}

#[derive(Default)]
pub struct Spread(Vec<Repeats>);

impl Spread {
    pub fn of(profile: &Profile, selection: &Selection, inlines: bool) -> Spread {
        if selection.runs(profile).len() < 2 {
            return Spread::default();
        }
        let mut commands = BTreeMap::<_, Repeats>::new();
        for (run, part) in selection.by_run(profile) {
            let repeats = commands.entry(&profile[run].command).or_default();
            let totals = Totals::of(profile, &part, inlines);
            let whole = totals.program_cost();
            repeats.runs += 1;
            repeats.program.add(whole, whole);
            for row in &totals.functions {
                let [own, total] = repeats.functions.entry(row.id).or_default();
                own.add(row.self_cost, whole);
                total.add(row.total_cost, whole);
            }
        }
        Spread(commands.into_values().filter(|repeats| repeats.runs > 1).collect())
    }

    /// Its degrees of freedom, of which there are none unless some command ran twice.
    pub fn freedom(&self) -> usize {
        self.0.iter().map(|repeats| repeats.runs - 1).sum()
    }

    /// The variance of the sum over all runs of a function's self time (0) or total time (1), less
    /// `share` of the program's time.
    pub fn variance(&self, id: FunctionId, which: usize, share: f64) -> f64 {
        let variance = |Repeats { runs, program, functions }: &Repeats| {
            let runs = *runs as f64;
            let own = functions.get(&id).map(|sums| sums[which]).unwrap_or_default();
            let sum = own.sum - share * program.sum;
            let squares =
                own.squares - 2.0 * share * own.products + share * share * program.squares;
            ((runs * squares - sum * sum) / (runs - 1.0)).max(0.0)
        };
        self.0.iter().map(variance).sum()
    }
}

/// The 99% error of a difference of two figures with these variances. Among dozens of functions,
/// 95% would call some change real every time.
pub fn error(variances: [f64; 2], freedom: usize) -> f64 {
    let beyond = || 2.576 + 5.7 / freedom as f64;
    let bound = STUDENT.get(freedom.saturating_sub(1)).copied().unwrap_or_else(beyond);
    bound * (variances[0] + variances[1]).sqrt()
}
