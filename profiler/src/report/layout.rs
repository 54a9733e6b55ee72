//! How much room a view has, and its colours on a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::words::abridge;

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const WORSE: Style = AnsiColor::Red.on_default();
pub const BETTER: Style = AnsiColor::Green.on_default();
pub const CALL: Style = AnsiColor::Cyan.on_default();

/// The style of something that has this share of the time.
pub fn heat(share: f64) -> Style {
    match share {
        0.2.. => WORSE.bold(),
        0.05.. => AnsiColor::Yellow.on_default(),
        _ => Style::new(),
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// The columns of a line of text, or of a name in a picture.
    pub width: usize,
    /// The most rows in any one list.
    pub top: usize,
    pub has_colour: bool,
}

impl Layout {
    pub fn style(self, style: Style) -> Style {
        if self.has_colour { style } else { Style::new() }
    }

    pub fn title(self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        let style = self.style(STRONG);
        writeln!(out, "{style}{}{style:#}", abridge(text, self.width))
    }

    /// A title that follows something.
    pub fn heading(self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        writeln!(out)?;
        self.title(out, text)
    }
}
