//! The call graph, and its index.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::Text;
use super::columns::Columns;
use crate::analysis::propagate::Time;
use crate::gprof::figures::GraphEntry;

const EXPLANATION: &str = "
 Between two rules is one function: the line with an index at its left. Above
 that line are its callers, and below it are its callees.

 % time     Self plus children, as a part of all the time that is counted.
 self       Seconds in the function's own code.
 children   Seconds in what it calls. This is an estimate: every call of a
            function is assumed to cost the same, whoever makes it.
 called     Entries from other functions, and after a + those from itself.

 On a caller's or a callee's line, called is N/M: this arc made N of the M
 calls, and self and children are that part of the called function's time.
 <spontaneous> stands where no caller was recorded.

 Functions that call each other form a cycle, which has an entry of its own
 that lists them. Its callers share its time as a whole, and a call inside it
 shows only a count. An index in parentheses has no entry here.

 -b leaves this text out. `arcprof record` measures callers' times.
";

const RULE: &str = "-----------------------------------------------\n";

fn reference_width(entry: &GraphEntry) -> usize {
    entry.index.ilog10() as usize + 3
}

impl Text<'_> {
    fn entry(&self, entry: usize) -> &GraphEntry {
        &self.figures.entries[entry]
    }

    fn cycle_number(&self, entry: usize) -> usize {
        entry - self.table.rows.len() + 1
    }

    /// Writes `[index]`, or `(index)` for an entry that is not printed.
    fn reference(&self, out: &mut dyn Write, entry: &GraphEntry) -> io::Result<()> {
        let (open, close) = if entry.is_printed { ("[", "]") } else { ("(", ")") };
        out.text(open)?;
        out.number(entry.index as u64)?;
        out.text(close)
    }

    /// Ends a line with a row's name, cycle and index.
    fn label(&self, out: &mut dyn Write, row: usize) -> io::Result<()> {
        out.text(&self.name(&self.table.rows[row]))?;
        if let Some(cycle) = self.entry(row).cycle {
            write!(out, " <cycle {}>", self.cycle_number(cycle))?;
        }
        out.gap(1)?;
        self.reference(out, self.entry(row))?;
        out.text("\n")
    }

    fn times(&self, out: &mut dyn Write, time: Time) -> io::Result<()> {
        out.time(self.seconds(time.own), 7)?;
        out.time(self.seconds(time.children), 7)
    }

    /// An entry's times and calls.
    fn columns(&self, out: &mut dyn Write, entry: &GraphEntry) -> io::Result<()> {
        self.times(out, entry.counted)?;
        if entry.calls == 0 && entry.inner_calls == 0 && entry.members.is_empty() {
            return out.gap(16);
        }
        out.count(entry.calls, 7)?;
        if entry.inner_calls == 0 { out.gap(8) } else { out.second_count("+", entry.inner_calls) }
    }

    fn primary(&self, out: &mut dyn Write, entry: &GraphEntry) -> io::Result<()> {
        let all = self.figures.counted;
        self.reference(out, entry)?;
        out.gap(1 + 6_usize.saturating_sub(reference_width(entry)))?;
        out.fixed(if all > 0.0 { 100.0 * entry.counted.total() / all } else { 0.0 }, 5, 1)?;
        self.columns(out, entry)?;
        out.gap(1)
    }

    /// The lines of a row's callers, the least first, or of its callees, the greatest first.
    fn relatives(&self, out: &mut dyn Write, arcs: &[usize], are_callers: bool) -> io::Result<()> {
        let figures = self.figures;
        // The bits of a float that is not negative sort as it does.
        let weight = |&arc: &usize| {
            let (call, time) = &figures.arcs[arc];
            (
                call.caller != call.callee,
                !figures.is_inner(call),
                time.total().to_bits(),
                call.count,
            )
        };
        let mut arcs = arcs.to_vec();
        if are_callers {
            arcs.sort_by_key(weight);
        } else {
            arcs.sort_by_key(|arc| Reverse(weight(arc)));
        }
        for (call, time) in arcs.into_iter().map(|arc| &figures.arcs[arc]) {
            if figures.is_inner(call) {
                out.gap(28)?;
                out.count(call.count, 7)?;
                out.gap(13)?;
            } else {
                let whole = self.entry(self.entry(call.callee).cycle.unwrap_or(call.callee));
                out.gap(12)?;
                self.times(out, *time)?;
                out.count(call.count, 7)?;
                out.second_count("/", whole.calls)?;
                out.gap(5)?;
            }
            self.label(out, if are_callers { call.caller } else { call.callee })?;
        }
        Ok(())
    }

    fn function(&self, out: &mut dyn Write, row: usize) -> io::Result<()> {
        let entry = self.entry(row);
        if entry.callers.is_empty() {
            writeln!(out, "{:49}<spontaneous>", "")?;
        }
        self.relatives(out, &entry.callers, true)?;
        self.primary(out, entry)?;
        self.label(out, row)?;
        self.relatives(out, &entry.callees, false)
    }

    fn cycle(&self, out: &mut dyn Write, cycle: usize) -> io::Result<()> {
        let entry = self.entry(cycle);
        self.primary(out, entry)?;
        writeln!(out, "<cycle {} as a whole> [{}]", self.cycle_number(cycle), entry.index)?;
        let mut members = entry.members.clone();
        members.sort_by_key(|&row| {
            let member = self.entry(row);
            Reverse((member.counted.total().to_bits(), member.calls + member.inner_calls))
        });
        members.into_iter().try_for_each(|row| {
            out.gap(12)?;
            self.columns(out, self.entry(row))?;
            out.gap(5)?;
            self.label(out, row)
        })
    }

    pub fn graph(&self, out: &mut dyn Write) -> io::Result<()> {
        let (figures, brief) = (self.figures, self.settings.brief);
        let title =
            if brief { "\t\t\tCall graph" } else { "\t\t     Call graph (explanation follows)" };
        let bytes = figures.tally.bin_bytes;
        write!(out, "{title}\n\n\ngranularity: each sample hit covers {bytes} byte(s)")?;
        match figures.counted {
            0.0 => writeln!(out, " no time propagated\n")?,
            all => writeln!(out, " for {:.2}% of {:.2} seconds\n", 100.0 / all, self.seconds(all))?,
        }
        writeln!(out, "index % time    self  children    called     name")?;
        for &index in &figures.order {
            let entry = self.entry(index);
            let is_used = entry.calls > 0 || entry.inner_calls > 0 || entry.counted.total() > 0.0;
            match self.table.rows.get(index) {
                _ if !entry.is_printed || !(is_used || self.settings.unused) => continue,
                Some(row) if row.is_line => continue,
                None if self.settings.by_line => continue,
                Some(_) => self.function(out, index)?,
                None => self.cycle(out, index)?,
            }
            out.text(RULE)?;
        }
        out.write_all(if brief { b"" } else { EXPLANATION.as_bytes() })?;
        self.index(out)
    }

    fn index(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = &self.table.rows;
        let is_used = |row: usize| self.entry(row).calls > 0 || self.entry(row).time.own > 0.0;
        let mut listed: Vec<_> =
            (0..rows.len()).filter(|&row| self.settings.unused || is_used(row)).collect();
        listed.sort_by_key(|&row| &rows[row].symbol);
        listed.extend(rows.len()..self.figures.entries.len());

        writeln!(out, "\x0c\nIndex by function name\n")?;
        let (height, width) = (listed.len().div_ceil(3), (self.settings.width - 1) / 3);
        for first in 0..height {
            // The spaces around a reference take no part in the alignment.
            let mut used = 0;
            for (column, &entry) in listed[first..].iter().step_by(height).enumerate() {
                let name = match rows.get(entry).map(|row| (row, self.name(row))) {
                    None => format!("<cycle {}>", self.cycle_number(entry)).into(),
                    Some((row, name)) => match &row.source {
                        Some(at) if row.is_static && !self.settings.by_line => {
                            format!("{name} ({})", self.file(&at.path)).into()
                        }
                        _ => name,
                    },
                };
                let reference = reference_width(self.entry(entry));
                let gap = (column * width + 5).saturating_sub(used + reference);
                out.gap(gap + 1)?;
                self.reference(out, self.entry(entry))?;
                out.gap(1)?;
                out.text(&name)?;
                used += gap + reference + name.len();
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
