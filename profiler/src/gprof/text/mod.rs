//! gprof's layouts, column for column, since scripts and gprof2dot depend on them.

mod columns;
mod flat;
mod graph;
mod source;

use std::borrow::Cow;
use std::io::{self, Write};

pub use source::Listing;

use super::table::Row;
use super::{Figures, Settings, Table};
use crate::format::gmon::Records;
use crate::profile::printable;

pub struct Text<'a> {
    pub table: &'a Table,
    pub figures: &'a Figures,
    pub settings: &'a Settings,
}

impl Text<'_> {
    fn seconds(&self, ticks: f64) -> f64 {
        ticks / self.figures.tally.rate
    }

    fn file(&self, path: &str) -> String {
        let name = path.rsplit('/').next().filter(|_| !self.settings.full_paths);
        printable(name.unwrap_or(path))
    }

    fn name<'r>(&self, row: &'r Row) -> Cow<'r, str> {
        let name = row.name();
        let is_plain = name.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let name = if is_plain { Cow::from(name) } else { printable(name).into() };
        match &row.source {
            Some(at) if self.settings.by_line => {
                format!("{name} ({}:{} @ {:x})", self.file(&at.path), at.line, row.address).into()
            }
            Some(at) if self.settings.file_names => {
                format!("{name} ({}:{})", self.file(&at.path), at.line).into()
            }
            _ => name,
        }
    }

    /// `-C`: how often each function was called.
    pub fn counts(&self, out: &mut dyn Write) -> io::Result<()> {
        let Settings { counts, unused, min_count, .. } = self.settings;
        let (chosen, least) = (counts.apply(self.table), u64::from(!unused).max(*min_count));
        let rows = self.table.rows.iter().zip(&self.figures.entries).enumerate();
        let mut rows: Vec<_> = rows
            .filter(|&(index, (row, entry))| {
                !row.is_line && chosen.has(index) && entry.calls >= least
            })
            .map(|(_, (row, entry))| {
                (row.source.as_ref().map(|at| (&*at.path, at.line)), row, entry)
            })
            .collect();
        rows.sort_by_key(|&(source, ..)| source);
        rows.into_iter().try_for_each(|(source, row, entry)| {
            let (path, line) = source.unwrap_or(("<unknown>", 0));
            let (path, symbol) = (printable(path), printable(&row.symbol));
            writeln!(out, "{path}:{line}: ({symbol}:{:#x}) {} executions", row.address, entry.calls)
        })
    }
}

/// `-i`: what a file holds.
pub fn file_info(out: &mut dyn Write, name: &str, records: Records) -> io::Result<()> {
    writeln!(out, "File `{}' (version 1) contains:", printable(name))?;
    let kinds = [
        (records.histograms, "histogram"),
        (records.arcs, "call-graph"),
        (records.basic_blocks, "basic-block count"),
    ];
    kinds.into_iter().try_for_each(|(count, kind)| {
        writeln!(out, "\t{count} {kind} record{}", if count == 1 { "" } else { "s" })
    })
}
