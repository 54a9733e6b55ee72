//! A function's measured lines, file by file, with the source around them.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::source::{SourceFile, Sources};
use crate::analysis::lines::LineTotals;
use crate::profile::{FunctionId, Profile};

/// The lines that one file gives to a function, or to one that was inlined into it.
pub struct Passage<'a> {
    pub function: FunctionId,
    pub file: Rc<SourceFile>,
    pub lines: &'a [LineTotals],
}

impl Passage<'_> {
    pub fn at(&self, number: u32) -> Option<&LineTotals> {
        let found = self.lines.binary_search_by_key(&number, |row| row.line.number);
        found.ok().map(|at| &self.lines[at])
    }

    pub fn warning(&self) -> Option<String> {
        self.file.warning_up_to(self.lines.iter().map(|row| row.line.number).max().unwrap_or(0))
    }

    /// The measured lines, with `context` more on each side. Line 0 is code that has no line.
    pub fn spans(&self, context: u32) -> Vec<RangeInclusive<u32>> {
        let mut spans: Vec<RangeInclusive<u32>> = Vec::new();
        for number in self.lines.iter().map(|row| row.line.number) {
            let last = self.file.last_number();
            let (start, end) = if (1..=last).contains(&number) {
                (number.saturating_sub(context).max(1), number.saturating_add(context).min(last))
            } else {
                (number, number)
            };
            match spans.last_mut() {
                // The mark of a gap would take as much room as one line.
                Some(span) if start <= span.end().saturating_add(2) && number <= last => {
                    *span = *span.start()..=end;
                }
                _ => spans.push(start..=end),
            }
        }
        spans
    }
}

/// The function's own passages first, and then the inlined ones from the costliest.
pub fn passages<'a>(
    profile: &Profile,
    sources: &mut Sources,
    holder: FunctionId,
    lines: &'a [LineTotals],
) -> Vec<Passage<'a>> {
    let place = |row: &LineTotals| (row.line.function, row.line.source);
    let passage = |lines: &'a [LineTotals]| {
        let (function, source) = place(&lines[0]);
        Passage { function, file: sources.get(source, profile[holder].module), lines }
    };
    let mut passages: Vec<_> = lines.chunk_by(|a, b| place(a) == place(b)).map(passage).collect();
    passages.sort_by_cached_key(|passage| {
        let cost = passage.lines.iter().fold(0.0, |sum, row| sum + row.total_cost);
        (passage.function != holder, Reverse(f64::to_bits(cost)))
    });
    passages
}
