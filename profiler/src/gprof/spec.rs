//! Symspecs, by which gprof's options name rows: `file.c`, `function`, `12`, `file.c:function`,
//! `file.c:12`, `file:` and `:function.with.dots`.

use std::path::Path;

use super::table::{Row, Table};
use crate::symbolize::demangle;

#[derive(Clone)]
pub struct Spec(pub String);

/// An option's symspecs, and those of its opposite.
#[derive(Default)]
pub struct Choices {
    pub included: Vec<Spec>,
    pub excluded: Vec<Spec>,
}

/// [`Choices`], by row.
pub struct Chosen {
    pub included: Vec<bool>,
    pub excluded: Vec<bool>,
    includes_any: bool,
}

impl Spec {
    /// The file, and the function or line. Either may be empty.
    fn parts(&self) -> (&str, &str) {
        let bare = if self.0.contains('.') { (&*self.0, "") } else { ("", &*self.0) };
        self.0.rsplit_once(':').unwrap_or(bare)
    }

    pub fn needs_sources(&self) -> bool {
        let (file, rest) = self.parts();
        !file.is_empty() || rest.parse::<u32>().is_ok()
    }

    /// What gprof's own reading selects.
    fn names_strictly(&self, row: &Row) -> bool {
        let ((file, rest), source) = (self.parts(), row.source.as_ref());
        let is_in_file =
            file.is_empty() || source.is_some_and(|source| Path::new(&source.path).ends_with(file));
        is_in_file
            && match rest.parse::<u32>() {
                Ok(line) => source.is_some_and(|source| source.line == line),
                Err(_) => rest.is_empty() || rest == row.symbol,
            }
    }

    /// The name as it is printed here or in a report, or without its parameters or a suffix.
    fn names_loosely(&self, row: &Row) -> bool {
        let wanted = self.0.trim_start_matches(':');
        let is_named = |name: &str| {
            let rest = name.strip_prefix(wanted);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '.']))
        };
        is_named(row.name()) || is_named(&row.symbol) || is_named(&demangle(&row.symbol))
    }

    pub fn rows(&self, table: &Table) -> Vec<bool> {
        let strict: Vec<_> = table.rows.iter().map(|row| self.names_strictly(row)).collect();
        if strict.contains(&true) {
            strict
        } else {
            table.rows.iter().map(|row| self.names_loosely(row)).collect()
        }
    }
}

impl Choices {
    pub fn apply(&self, table: &Table) -> Chosen {
        let any = |specs: &[Spec]| {
            specs.iter().fold(vec![false; table.rows.len()], |so_far, spec| {
                so_far.into_iter().zip(spec.rows(table)).map(|(a, b)| a || b).collect()
            })
        };
        let (included, excluded) = (any(&self.included), any(&self.excluded));
        Chosen { includes_any: included.contains(&true), included, excluded }
    }
}

impl Chosen {
    /// Glibc's own counting is no part of the program.
    pub fn without_mcount(mut self, table: &Table) -> Chosen {
        for (excluded, row) in self.excluded.iter_mut().zip(&table.rows) {
            *excluded |=
                matches!(&*row.symbol, "mcount" | "_mcount" | "__mcount" | "__mcount_internal");
        }
        self
    }

    pub fn has(&self, row: usize) -> bool {
        self.included[row] || !(self.includes_any || self.excluded[row])
    }

    /// For a row that a chosen caller has brought in.
    pub fn lets_stay(&self, row: usize) -> bool {
        self.included[row] || !self.excluded[row]
    }
}
