//! Columns of numbers, with a name at the end of each row that gives way to the terminal's width.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::layout::{FAINT, Layout};
use super::markup::{code, escaped};
use super::shorten::{Shortener, least_width, shorten, tag};
use super::words::grouped;
use crate::profile::printable;

/// Names keep this much room however narrow the terminal is.
const LEAST_ROOM: usize = 12;

/// A name, and what stands around it.
#[derive(Default)]
pub struct Label<'a> {
    pub before: &'a str,
    pub name: String,
    /// Left out if there is no room.
    pub after: String,
    /// The name would mislead by itself, so it gives up some room for `after`.
    pub needs_after: bool,
    /// For the whole row.
    pub style: Style,
    /// The names that it must not be cut to look like, and its own index among them.
    pub among: Option<(&'a Shortener<'a>, usize)>,
    /// Another function has the same name, and `after` tells them apart.
    pub has_namesake: bool,
    /// Gives the words that end the row, for the columns that are left.
    pub ending: Option<Box<dyn Fn(usize) -> String + 'a>>,
}

impl Label<'_> {
    pub fn plain(name: impl Into<String>) -> Self {
        Label { name: name.into(), ..Label::default() }
    }

    pub fn styled(self, style: Style) -> Self {
        Label { style, ..self }
    }

    /// The columns that its name gets of these, and as much of `after` as is shown.
    fn divide(&self, room: usize) -> (usize, String) {
        let room = room.saturating_sub(self.before.len()).max(LEAST_ROOM);
        let mut spare = room.saturating_sub(self.name.width());
        if self.needs_after || self.has_namesake {
            spare = spare.max(room / 2);
        }
        let after = printable(&self.after);
        if after.width() <= spare { (room - after.width(), after) } else { (room, String::new()) }
    }

    /// The number that tells it from other names in so many columns, if it needs one.
    pub fn number(&self, room: usize) -> Option<usize> {
        let (room, after) = self.divide(room);
        let (others, index) = self.among?;
        if self.has_namesake && !after.is_empty() {
            return None;
        }
        others.number(index, room, self.has_namesake)
    }

    pub fn fit(&self, room: usize) -> String {
        let tag = self.number(room).map(tag).unwrap_or_default();
        let (room, after) = self.divide(room);
        let name = shorten(&self.name, room.saturating_sub(tag.len())) + &tag;
        let mut text = format!("{}{name}{after}", self.before);
        if let Some(ending) = &self.ending {
            text += " ";
            text += &ending(room.saturating_sub(name.width() + 1).max(LEAST_ROOM));
        }
        text
    }
}

/// A column that has no heading and no figure takes no room.
pub struct Table<'a, const N: usize> {
    /// `None` is an empty line.
    rows: Vec<Option<([String; N], Label<'a>)>>,
    /// The columns that give way to long names, in this order.
    optional: &'static [usize],
}

impl<'a, const N: usize> Table<'a, N> {
    pub fn new(headings: [&str; N], last: &str) -> Self {
        let headings = (headings.map(String::from), Label::plain(last).styled(FAINT));
        Table { rows: vec![Some(headings)], optional: &[] }
    }

    pub fn with_optional(self, optional: &'static [usize]) -> Self {
        Table { optional, ..self }
    }

    pub fn row(&mut self, cells: [String; N], label: Label<'a>) {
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

    /// Whether more than a tenth of the methods would lose a part of `Class::method`.
    fn cuts_methods(&self, room: usize) -> bool {
        let labels = self.rows.iter().flatten().map(|(_, label)| label);
        let long = labels.filter(|label| label.name.len() > room && label.name.contains("::"));
        10 * long.filter(|label| least_width(&label.name) > room).count() > self.rows.len()
    }

    pub fn write_markdown(&self, out: &mut dyn Write, layout: Layout) -> io::Result<()> {
        writeln!(out)?;
        for (index, (cells, label)) in self.rows.iter().flatten().enumerate() {
            let text = label.fit(layout.width);
            let name = text.strip_prefix(label.before).unwrap_or(&text);
            let is_name = index > 0 && cells.iter().any(|cell| !cell.is_empty());
            let name = if is_name && !name.is_empty() { code(name) } else { escaped(name) };
            let before = escaped(label.before).replace("  ", "&emsp;");
            let cells = cells.each_ref().map(|cell| escaped(cell.trim()));
            writeln!(out, "| {} | {before}{name} |", cells.join(" | "))?;
            if index == 0 {
                writeln!(out, "|{}---|", "--:|".repeat(N))?;
            }
        }
        Ok(())
    }

    pub fn write(&self, out: &mut dyn Write, layout: Layout) -> io::Result<()> {
        let widest = |column: usize| {
            self.rows.iter().flatten().map(|(cells, _)| cells[column].width()).max().unwrap_or(0)
        };
        let mut widths: [usize; N] = std::array::from_fn(widest);
        let room = |widths: [usize; N]| {
            let shown = widths.into_iter().filter(|&width| width > 0);
            layout.width.saturating_sub(shown.map(|width| width + 2).sum())
        };
        for &column in self.optional {
            widths[column] = if self.cuts_methods(room(widths)) { 0 } else { widths[column] };
        }
        let room = room(widths);
        let mut line = String::new();
        for row in &self.rows {
            line.clear();
            let mut style = Style::new();
            if let Some((cells, label)) = row {
                for (cell, width) in cells.iter().zip(widths).filter(|&(_, width)| width > 0) {
                    line.extend(std::iter::repeat_n(' ', width - cell.width()));
                    line.extend([cell, "  "]);
                }
                line += &label.fit(room);
                style = layout.style(label.style);
            }
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}
