//! Columns of figures, beside text that is cut off at the terminal's edge.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthChar;

use crate::report::layout::{FAINT, Layout};

/// A column that has no heading and no figure takes no room.
pub struct Grid<const N: usize> {
    headings: [String; N],
    widths: [usize; N],
    layout: Layout,
}

/// Cuts off the end of a line that is wider than `room`.
fn clipped(text: &str, room: usize) -> String {
    let mut used = 0;
    let mut ends = text.char_indices().map(|(at, character)| {
        used += character.width().unwrap_or(0);
        (at, used)
    });
    let Some((cut, width)) = ends.find(|&(_, used)| used >= room) else { return text.into() };
    if width == room && ends.next().is_none() {
        text.into()
    } else {
        format!("{}…", &text[..cut])
    }
}

impl<const N: usize> Grid<N> {
    pub fn new(headings: [String; N], layout: Layout) -> Self {
        Grid { widths: headings.each_ref().map(String::len), headings, layout }
    }

    /// Makes room for a row.
    pub fn widen(&mut self, cells: &[String; N]) {
        for (width, cell) in self.widths.iter_mut().zip(cells) {
            *width = cell.len().max(*width);
        }
    }

    /// The columns that are left for text.
    pub fn room(&self) -> usize {
        let shown = self.widths.iter().filter(|&&width| width > 0);
        self.layout.width.saturating_sub(shown.map(|width| width + 2).sum()).max(16)
    }

    fn write_line(&self, out: &mut dyn Write, line: &str, style: Style) -> io::Result<()> {
        let style = self.layout.style(style);
        writeln!(out, "{style}{}{style:#}", line.trim_end())
    }

    pub fn write_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_row(out, self.headings.clone(), "", FAINT)
    }

    pub fn write_row(
        &self,
        out: &mut dyn Write,
        cells: [String; N],
        text: &str,
        style: Style,
    ) -> io::Result<()> {
        let shown = cells.iter().zip(self.widths).filter(|&(_, width)| width > 0);
        let figures = String::from_iter(shown.map(|(cell, width)| format!("{cell:>width$}  ")));
        self.write_line(out, &(figures + &clipped(text, self.room())), style)
    }

    /// A line of text that takes no notice of the columns.
    pub fn write_across(&self, out: &mut dyn Write, text: &str, style: Style) -> io::Result<()> {
        self.write_line(out, &clipped(text, self.layout.width), style)
    }
}
