//! Columns of numbers, with a name at the end of each row that gives way to the terminal's width.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::layout::{FAINT, Layout};
use super::words::{grouped, shorten};
use crate::profile::printable;

/// Names keep this much room however narrow the terminal is.
const LEAST_ROOM: usize = 16;

/// A name, and what stands around it.
#[derive(Default)]
pub struct Label {
    pub before: &'static str,
    pub name: String,
    /// Left out if there is no room.
    pub after: String,
    /// The name would mislead by itself, so it gives up some room for `after`.
    pub needs_after: bool,
    /// For the whole row.
    pub style: Style,
}

impl Label {
    pub fn plain(name: impl Into<String>) -> Label {
        Label { name: name.into(), ..Label::default() }
    }

    pub fn styled(self, style: Style) -> Label {
        Label { style, ..self }
    }

    pub fn fit(&self, room: usize) -> String {
        let room = room.max(LEAST_ROOM) - self.before.len();
        let spare = room.saturating_sub(self.name.width());
        let spare = if self.needs_after { spare.max(room / 2) } else { spare };
        let after = Some(printable(&self.after)).filter(|after| after.width() <= spare);
        let after = after.unwrap_or_default();
        format!("{}{}{after}", self.before, shorten(&self.name, room - after.width()))
    }
}

pub struct Table<const N: usize> {
    /// `None` is an empty line.
    rows: Vec<Option<([String; N], Label)>>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N], last: &str) -> Self {
        Table { rows: vec![Some((headings.map(String::from), Label::plain(last).styled(FAINT)))] }
    }

    pub fn row(&mut self, cells: [String; N], label: Label) {
        self.rows.push(Some((cells, label)));
    }

    /// Says how many rows of a list were left out.
    pub fn rest(&mut self, before: &'static str, rows: usize, shown: usize) {
        if rows > shown {
            let name = format!("… {} more (--all)", grouped((rows - shown) as u64));
            let label = Label { before, name, style: FAINT, ..Label::default() };
            self.row(std::array::from_fn(|_| String::new()), label);
        }
    }

    pub fn gap(&mut self) {
        self.rows.push(None);
    }

    pub fn write(&self, out: &mut dyn Write, layout: Layout) -> io::Result<()> {
        let widest = |column: usize| {
            self.rows.iter().flatten().map(|(cells, _)| cells[column].width()).max().unwrap_or(0)
        };
        let widths: [usize; N] = std::array::from_fn(widest);
        let room = layout.width.saturating_sub(widths.iter().sum::<usize>() + 2 * N);
        let mut line = String::new();
        for row in &self.rows {
            line.clear();
            let mut style = Style::new();
            if let Some((cells, label)) = row {
                for (cell, width) in cells.iter().zip(widths) {
                    line.extend(std::iter::repeat_n(' ', width - cell.width()));
                    line.extend([cell, "  "]);
                }
                line += &label.fit(room);
                style = layout.style(label.style);
            }
            writeln!(out, "{style}{line}{style:#}")?;
        }
        Ok(())
    }
}
