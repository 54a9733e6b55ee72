//! Writing a view's titles, facts and tables, as text for a terminal or as GitHub's Markdown.

use std::io::{self, Write};

use super::layout::Layout;
use super::overview;
use super::table::Table;
use crate::profile::printable;

#[derive(Clone, Copy, PartialEq)]
pub enum Markup {
    Text,
    Markdown,
}

/// Text that Markdown shows as it is.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        if "\\`*_[]<>|&~$!#".contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
        // GitHub would take what follows for a user, and notify them.
        if letter == '@' {
            escaped += "&#8203;";
        }
    }
    escaped
}

/// A name as code, in a cell of a table.
pub fn code(name: &str) -> String {
    let longest_run = name.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let gap = if longest_run > 0 { " " } else { "" };
    // A bar ends a cell even in code. Readers disagree on a backslash before an escaped one.
    let name = printable(name).replace("\\|", "\\ |").replace('|', "\\|");
    format!("{fence}{gap}{name}{gap}{fence}")
}

pub struct Document<'a> {
    pub out: &'a mut dyn Write,
    pub layout: Layout,
    pub markup: Markup,
}

impl Document<'_> {
    pub fn title(&mut self, text: &str) -> io::Result<()> {
        match self.markup {
            Markup::Text => self.layout.title(self.out, text),
            Markup::Markdown => writeln!(self.out, "### {}\n", escaped(text)),
        }
    }

    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        match self.markup {
            Markup::Text => self.layout.heading(self.out, text),
            Markup::Markdown => writeln!(self.out, "\n#### {}", escaped(text)),
        }
    }

    pub fn fact(&mut self, heading: &str, text: &str) -> io::Result<()> {
        match self.markup {
            Markup::Text => overview::write_fact(self.out, self.layout.width, heading, text),
            Markup::Markdown => writeln!(self.out, "- **{}:** {}", escaped(heading), escaped(text)),
        }
    }

    pub fn paragraph(&mut self, text: &str) -> io::Result<()> {
        match self.markup {
            Markup::Text => writeln!(self.out, "{}", textwrap::fill(text, self.layout.width)),
            Markup::Markdown => writeln!(self.out, "\n{}", escaped(text)),
        }
    }

    pub fn table<const N: usize>(&mut self, table: &Table<N>) -> io::Result<()> {
        match self.markup {
            Markup::Text => table.write(self.out, self.layout),
            Markup::Markdown => table.write_markdown(self.out, self.layout),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_cell_or_its_code() {
        assert_eq!(code("operator|(a*)"), "`operator\\|(a*)`");
        assert_eq!(code("`a``\n"), "``` `a``\\n ```");
        assert_eq!(escaped("<b>[x](y) @me"), "\\<b\\>\\[x\\](y) @&#8203;me");
    }
}
