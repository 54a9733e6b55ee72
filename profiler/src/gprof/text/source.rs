//! `-A`: source files, with each function's calls beside its first line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use super::Text;

/// A source file, and those of its lines that have code.
pub struct Listing<'a> {
    pub path: &'a str,
    /// The calls of the functions that start on each, if any does.
    lines: BTreeMap<u32, Option<u64>>,
}

/// Any encoding passes through, but nothing that would steer a terminal.
fn write_line(out: &mut dyn Write, line: &[u8]) -> io::Result<()> {
    for &byte in line.strip_suffix(b"\r").unwrap_or(line) {
        match byte.is_ascii_control() && !matches!(byte, b'\t' | b'\x0c') {
            true => write!(out, "{}", byte.escape_ascii())?,
            false => out.write_all(&[byte])?,
        }
    }
    writeln!(out)
}

impl Text<'_> {
    /// In gprof's order, which is the reverse of the symbol table's.
    pub fn listings(&self) -> Vec<Listing<'_>> {
        let chosen = self.settings.source.apply(self.table);
        let mut files = HashMap::<&str, (usize, BTreeMap<_, Option<u64>>)>::new();
        for (index, row) in self.table.rows.iter().enumerate() {
            let Some(source) = &row.source else { continue };
            let (order, lines) = files.entry(&source.path).or_insert((row.order, BTreeMap::new()));
            *order = row.order.min(*order);
            if chosen.has(index) {
                let calls = lines.entry(source.line).or_default();
                if !row.is_line {
                    *calls.get_or_insert(0) += self.figures.entries[index].calls;
                }
            }
        }
        let mut files = Vec::from_iter(files);
        files.retain(|(_, (_, lines))| {
            lines.values().any(|calls| self.settings.unused || calls.unwrap_or(0) > 0)
        });
        files.sort_by_key(|&(path, (order, _))| Reverse((order, path)));
        files.into_iter().map(|(path, (_, lines))| Listing { path, lines }).collect()
    }

    /// `source` is what the listing's file holds.
    pub fn annotate(
        &self,
        out: &mut dyn Write,
        listing: &Listing,
        source: &[u8],
    ) -> io::Result<()> {
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        let source = source.strip_suffix(b"\n").unwrap_or(source);
        let (mut with_code, mut marked, mut latest) = (0_u32, 0_u32, 0);
        for (number, line) in (1..).zip(source.split(|&byte| byte == b'\n')) {
            let known = listing.lines.get(&number);
            latest = known.copied().flatten().unwrap_or(latest);
            let is_marked = known.is_some_and(|calls| calls.is_some() || self.settings.all_lines);
            with_code += u32::from(known.is_some());
            marked += u32::from(is_marked);
            match latest {
                _ if !is_marked => write!(out, "{:16}", "")?,
                0 => write!(out, "{:>12} -> ", "#####")?,
                calls => write!(out, "{calls:12} -> ")?,
            }
            write_line(out, line)?;
        }

        let called = listing.lines.iter().filter_map(|(&line, &calls)| Some((line, calls?)));
        let mut called: Vec<_> = called.filter(|&(_, calls)| calls > 0).collect();
        called.sort_by_key(|&(_, calls)| Reverse(calls));
        if let length @ 1.. = self.settings.table_length {
            writeln!(out, "\n\nTop {length} Lines:\n\n     Line      Count\n")?;
            for (line, calls) in called.iter().take(length) {
                writeln!(out, "{line:9} {calls:10}")?;
            }
        }
        let calls: u64 = called.iter().map(|&(_, calls)| calls).sum();
        let each =
            |sum: f64, empty| if with_code == 0 { empty } else { sum / f64::from(with_code) };
        writeln!(out, "\nExecution Summary:\n")?;
        writeln!(out, "{with_code:9}   Executable lines in this file")?;
        writeln!(out, "{marked:9}   Lines executed")?;
        let percent = each(100.0 * f64::from(marked), 100.0);
        writeln!(out, "{percent:9.2}   Percent of the file executed\n")?;
        writeln!(out, "{calls:9}   Total number of line executions")?;
        writeln!(out, "{:9.2}   Average executions per line", each(calls as f64, 0.0))
    }
}
