//! A document that is being fitted to a collector's limits.

use std::mem::take;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::limits::Limits;
use super::messages::{Document, Function, Line, Location, Sample};
use super::prune::{note, prune};

#[derive(Clone)]
pub struct Draft {
    /// All but the samples. It also holds rows that no sample uses any longer.
    pub tables: Document,
    pub samples: Vec<Sample>,
    pub limits: Limits,
}

impl Draft {
    pub fn new(mut document: Document, limits: Limits) -> Draft {
        Draft { samples: take(&mut document.samples), tables: document, limits }
    }

    /// Says in a comment what was given up.
    pub fn note(&mut self, loss: &str) {
        self.tables.add_comment(note(loss));
    }

    /// The location of a name that is no code.
    pub fn placeholder(&mut self, name: &str) -> u64 {
        let tables = &mut self.tables;
        let name_of =
            |location: &Location| tables.functions[location.lines[0].function as usize - 1].name;
        let mut placeholders = tables.locations.iter().filter(|location| location.mapping == 0);
        if let Some(known) = placeholders.find(|location| tables.string(name_of(location)) == name)
        {
            return known.id;
        }
        let (function, id) = (tables.functions.len() as u64 + 1, tables.locations.len() as u64 + 1);
        let row =
            Function { id: function, name: tables.strings.len() as u64, symbol: 0, source: 0 };
        tables.strings.push(name.into());
        tables.functions.push(row);
        let lines = vec![Line { function, number: 0 }];
        tables.locations.push(Location { id, mapping: 0, address: 0, lines });
        id
    }

    pub fn merge_equal_samples(&mut self) {
        self.samples = merged(take(&mut self.samples));
    }

    /// The document, if it fits as it is now.
    pub fn fitted(&self) -> Option<Document> {
        if !self.limits.may_admit(&self.samples) {
            return None;
        }
        let samples = self.samples.clone();
        self.fitted_with(samples, None)
    }

    /// The document with other samples and what they have lost, if that fits.
    pub fn fitted_with(&self, samples: Vec<Sample>, loss: Option<String>) -> Option<Document> {
        let may_fit = self.limits.may_admit(&samples);
        if !may_fit {
            return None;
        }
        let document = prune(&self.tables, samples, loss, self.limits);
        self.limits.admit(&document).then_some(document)
    }
}

/// Adds each sample to the first that has the same stack and labels.
pub fn merged(samples: impl IntoIterator<Item = Sample>) -> Vec<Sample> {
    let mut sums = IndexMap::<_, Vec<i64>, FxBuildHasher>::default();
    for Sample { locations, values, labels } in samples {
        let sum = sums.entry((locations, labels));
        sum.and_modify(|sum| add(sum, &values)).or_insert(values);
    }
    let sample = |((locations, labels), values)| Sample { locations, values, labels };
    sums.into_iter().map(sample).collect()
}

pub fn add(sums: &mut [i64], values: &[i64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
}
