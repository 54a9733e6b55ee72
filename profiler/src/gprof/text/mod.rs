//! gprof's layouts, column for column, since scripts and gprof2dot depend on them.

mod columns;
mod flat;
mod graph;
mod source;

use std::borrow::Cow;
use std::io::{self, Write};

pub use source::Listing;

use super::table::Row;
use super::tally::BlockCount;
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

    /// A row's basic blocks, which only `-l` shows.
    fn blocks(&self, row: usize) -> &[BlockCount] {
        if self.settings.by_line { &self.figures.tally.blocks[row] } else { &[] }
    }

    /// `-C`: how often each function was called, and each basic block ran.
    pub fn counts(&self, out: &mut dyn Write) -> io::Result<()> {
        let Settings { counts, unused, min_count, .. } = self.settings;
        let (chosen, least) = (counts.apply(self.table), u64::from(!unused).max(*min_count));
        let rows = &self.table.rows;
        let source = |index: usize| rows[index].source.as_ref().map(|at| (&*at.path, at.line));
        let mut shown = Vec::from_iter((0..rows.len()).filter(|&index| chosen.has(index)));
        shown.sort_by_key(|&index| source(index));
        for index in shown {
            let (row, (path, line)) = (&rows[index], source(index).unwrap_or(("<unknown>", 0)));
            let calls =
                BlockCount { address: row.address, count: self.figures.entries[index].calls };
            let counts = (!row.is_line).then_some(&calls).into_iter().chain(self.blocks(index));
            for BlockCount { address, count } in counts.filter(|block| block.count >= least) {
                let (path, symbol) = (printable(path), printable(&row.symbol));
                writeln!(out, "{path}:{line}: ({symbol}:{address:#x}) {count} executions")?;
            }
        }
        Ok(())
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
