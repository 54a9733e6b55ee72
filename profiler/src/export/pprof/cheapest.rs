//! The last detail that a scrape gives up: the callers of its cheapest samples, and then its
//! cheapest functions.

use std::cmp::Reverse;

use super::draft::{Draft, add, merged};
use super::messages::{Document, Sample};
use super::prune::prune;
use crate::export::TRUNCATED;

/// Stands for all the functions that were left out.
pub const OTHER: &str = "[other]";

/// Once functions must be left out anyway, one sample keeps its callers for this many functions
/// that stay. Otherwise even the hottest code would have no flame graph.
const FUNCTIONS_PER_STACK: usize = 4;

pub struct Ranking {
    /// Its samples begin with the costliest.
    draft: Draft,
    /// How many of the first samples could at best keep their callers. The rest have lost them.
    most_stacks: usize,
    /// Each function's place by its own cost, from 0 for the costliest. It is indexed by id.
    places: Vec<usize>,
    truncated: u64,
    other: u64,
}

impl Ranking {
    pub fn of(mut draft: Draft) -> Ranking {
        let (truncated, other) = (draft.placeholder(TRUNCATED), draft.placeholder(OTHER));
        let mut totals = vec![0; draft.tables.sample_types.len()];
        let mut own = vec![totals.clone(); draft.tables.functions.len() + 1];
        for sample in &draft.samples {
            add(&mut totals, &sample.values);
            add(&mut own[draft.tables.leaf_function(sample) as usize], &sample.values);
        }
        draft.samples.sort_by_cached_key(|sample| Reverse(cost(&sample.values, &totals)));
        let mut functions: Vec<_> = (0..own.len()).collect();
        functions.sort_by_cached_key(|&id| Reverse(cost(&own[id], &totals)));
        let mut places = vec![0; own.len()];
        functions.into_iter().enumerate().for_each(|(place, id)| places[id] = place);

        let most_stacks = draft.limits.most_of(&draft.samples);
        let mut ranking = Ranking { draft, most_stacks, places, truncated, other };
        // This is done once, so that no trial has to go through all the samples.
        ranking.draft.samples = ranking.keep(most_stacks, usize::MAX);
        ranking
    }

    /// The document with as many callers as fit, if all functions do.
    pub fn without_cheapest_callers(&self) -> Option<Document> {
        let trial = |stacks| {
            let loss = format!(
                "all but the {stacks} costliest stacks and arcs have {TRUNCATED} for their callers"
            );
            self.draft.fitted_with(self.keep(stacks, usize::MAX), Some(loss))
        };
        let least = trial(0)?;
        Some(largest(self.most_stacks, trial).unwrap_or(least))
    }

    /// The document with as many functions as fit.
    pub fn without_cheapest_functions(mut self) -> Document {
        let most_functions = self.draft.limits.samples.min(self.places.len());
        self.draft.samples = self.keep(self.most_stacks, most_functions);
        let parts = |functions: usize| {
            let stacks = self.most_stacks.min(functions / FUNCTIONS_PER_STACK);
            let loss = format!(
                "the calls and time of all but the {functions} costliest functions count as \
                 {OTHER}, and at most {stacks} stacks and arcs kept their callers"
            );
            (self.keep(stacks, functions), Some(loss))
        };
        let trial = |functions| {
            let (samples, loss) = parts(functions);
            self.draft.fitted_with(samples, loss)
        };
        largest(most_functions, trial).unwrap_or_else(|| {
            let (samples, loss) = parts(0);
            prune(&self.draft.tables, samples, loss, self.draft.limits)
        })
    }

    /// The samples, when only so many of the costliest keep their callers, and only so many
    /// functions their own values. A function keeps all of those or none.
    fn keep(&self, stacks: usize, functions: usize) -> Vec<Sample> {
        let reduce = |(index, sample): (usize, &Sample)| {
            let place = self.places[self.draft.tables.leaf_function(sample) as usize];
            let locations = match sample.locations[..] {
                _ if place >= functions => vec![self.other],
                [leaf, _, ..] if index >= stacks => vec![leaf, self.truncated],
                _ => sample.locations.clone(),
            };
            Sample { locations, values: sample.values.clone(), labels: sample.labels.clone() }
        };
        merged(self.draft.samples.iter().enumerate().map(reduce))
    }
}

/// The largest share that the values have of any total, so that calls count as much as time.
fn cost(values: &[i64], totals: &[i64]) -> i128 {
    let share = |(&value, &total)| (i128::from(value) << 62).checked_div(i128::from(total));
    values.iter().zip(totals).filter_map(share).max().unwrap_or(0)
}

/// The result of the largest trial from 1 to `most` that succeeds, found by bisection.
fn largest(most: usize, trial: impl Fn(usize) -> Option<Document>) -> Option<Document> {
    let (mut best, mut fits, mut too_many) = (None, 0, most + 1);
    while fits + 1 < too_many {
        let middle = fits.midpoint(too_many);
        match trial(middle) {
            Some(document) => (best, fits) = (Some(document), middle),
            None => too_many = middle,
        }
    }
    best
}
