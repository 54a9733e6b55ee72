//! `-A`: source files, with each function's calls beside its first line, and each basic block's count beside its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use super::Text;

/// A source file, and those of its lines that have code.
pub struct Listing<'a> {
    pub path: &'a str,
    lines: BTreeMap<u32, CodeLine>,
}

#[derive(Default)]
struct CodeLine {
    /// The calls of the functions that start on it, if any does.
    calls: Option<u64>,
    /// The counts of the basic blocks in its first stretch of code. gprof shows no others.
    blocks: Vec<u64>,
    /// That stretch begins inside a block of an earlier line.
    continues_block: bool,
}

impl CodeLine {
    /// The counts for its margin. `latest` is the last count so far, which `all_lines` carries on to further lines.
    fn counts(&self, latest: &mut u64, all_lines: bool) -> Vec<u64> {
        let carries_on = all_lines && (self.continues_block || self.blocks.is_empty());
        let mut counts = Vec::from_iter(self.calls.or(carries_on.then_some(*latest)));
        counts.extend(&self.blocks);
        if all_lines {
            counts.dedup();
        }
        *latest = counts.last().copied().unwrap_or(*latest);
        counts
    }
}

/// Any encoding passes through, but nothing that would steer a terminal.
fn write_line(out: &mut dyn Write, line: &[u8]) -> io::Result<()> {
    for &byte in line.strip_suffix(b"\r").unwrap_or(line) {
        if byte.is_ascii_control() && !matches!(byte, b'\t' | b'\x0c') {
            write!(out, "{}", byte.escape_ascii())?;
        } else {
            out.write_all(&[byte])?;
        }
    }
    writeln!(out)
}

impl Text<'_> {
    /// In gprof's order, which is the reverse of the symbol table's.
    pub fn listings(&self) -> Vec<Listing<'_>> {
        let chosen = self.settings.source.apply(self.table);
        let mut files = HashMap::<&str, (usize, BTreeMap<_, CodeLine>)>::new();
        for (index, row) in self.table.rows.iter().enumerate() {
            let Some(source) = &row.source else { continue };
            let (order, lines) = files.entry(&source.path).or_insert((row.order, BTreeMap::new()));
            *order = row.order.min(*order);
            if chosen.has(index) {
                let blocks = self.blocks(index);
                let line = lines.entry(source.line).or_insert_with(|| CodeLine {
                    calls: None,
                    blocks: blocks.iter().map(|block| block.count).collect(),
                    continues_block: blocks
                        .first()
                        .is_some_and(|block| block.address > row.address),
                });
                if !row.is_line {
                    *line.calls.get_or_insert(0) += self.figures.entries[index].calls;
                }
            }
        }
        let mut files = Vec::from_iter(files);
        files.retain(|(_, (_, lines))| {
            lines.values().any(|line| self.settings.unused || line.calls > Some(0))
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
            let counts = known
                .map(|line| line.counts(&mut latest, self.settings.all_lines))
                .unwrap_or_default();
            with_code += u32::from(known.is_some());
            marked += u32::from(!counts.is_empty());
            if counts.is_empty() {
                write!(out, "{:16}", "")?;
            } else if counts.iter().all(|&count| count == 0) {
                write!(out, "{:>12} -> ", "#####")?;
            } else {
                write!(
                    out,
                    "{:>12} -> ",
                    Vec::from_iter(counts.iter().map(u64::to_string)).join(",")
                )?;
            }
            write_line(out, line)?;
        }

        let called = listing.lines.iter().filter_map(|(&number, line)| Some((number, line.calls?)));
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
