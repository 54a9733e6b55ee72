//! The flat profile.

use std::io::{self, Write};

use super::Text;
use super::columns::Columns;

const EXPLANATION: &str = "
 % time     This row's part of all the samples.
 cumulative The self seconds of the rows down to here.
 self       Samples that fell in the row's own code, as seconds. Time in
            shared libraries and in the kernel is in no row.
 calls      Entries from other functions. Blank if none was counted.
 self/call  Self time over calls, in the unit that the heading gives.
 total/call The same with an estimate for its callees added.

 Rows go by self time, then by calls, then by name. -b leaves this text out.
";

/// The units for time per call, and how many of each make a second.
const UNITS: [(&str, f64); 11] = [
    ("Ts", 1e-12),
    ("Gs", 1e-9),
    ("Ms", 1e-6),
    ("Ks", 1e-3),
    ("s", 1.0),
    ("ms", 1e3),
    ("us", 1e6),
    ("ns", 1e9),
    ("ps", 1e12),
    ("fs", 1e15),
    ("as", 1e18),
];

/// A number of at most 1, as C's `%g` prints it.
fn general(number: f64) -> String {
    let scientific = format!("{number:.5e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let trim = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent.trim_start_matches('-').parse().unwrap_or(0) {
        zeros @ 0..=4 => trim(&format!("{number:.*}", 5 + zeros)),
        zeros => format!("{}e-{zeros:02}", trim(digits)),
    }
}

impl Text<'_> {
    pub fn flat(&self, out: &mut dyn Write) -> io::Result<()> {
        let (rows, tally) = (&self.table.rows, &self.figures.tally);
        let entries = &self.figures.entries[..rows.len()];
        let called = entries.iter().filter(|entry| entry.calls > 0);
        let dearest =
            called.map(|entry| entry.time.total() / entry.calls as f64).fold(0.0, f64::max);
        let suits = |unit: &(_, f64)| (1.0..1000.0).contains(&(unit.1 * self.seconds(dearest)));
        let (unit, scale) = UNITS.into_iter().find(suits).unwrap_or(UNITS[0]);

        writeln!(out, "Flat profile:\n")?;
        writeln!(out, "Each sample counts as {} seconds.", general(self.seconds(1.0)))?;
        if tally.total <= 0.0 {
            writeln!(out, " no time accumulated\n")?;
        }
        let unit = format!("{unit}/call");
        writeln!(out, "  %   cumulative   self              self     total           ")?;
        writeln!(out, " time   seconds   seconds    calls {unit:>8} {unit:>8}  name    ")?;

        let chosen = self.settings.flat.apply(self.table).without_mcount(self.table);
        let is_used = |row: usize| entries[row].calls > 0 || entries[row].time.own > 0.0;
        let mut shown: Vec<_> = (0..rows.len())
            .filter(|&row| chosen.has(row) && (self.settings.unused || is_used(row)))
            .collect();
        shown.sort_by(|&a, &b| {
            (entries[b].time.own.total_cmp(&entries[a].time.own))
                .then(entries[b].calls.cmp(&entries[a].calls))
                .then_with(|| rows[a].symbol.cmp(&rows[b].symbol))
        });
        let mut so_far = 0.0;
        for row in shown {
            let (time, calls) = (entries[row].time, entries[row].calls);
            so_far += time.own;
            let percent = if tally.total > 0.0 { 100.0 * time.own / tally.total } else { 0.0 };
            out.fixed(percent, 6, 2)?;
            out.time(self.seconds(so_far), 9)?;
            out.time(self.seconds(time.own), 8)?;
            if calls > 0 {
                out.count(calls, 8)?;
                for ticks in [time.own, time.total()] {
                    out.time(self.seconds(scale * ticks) / calls as f64, 8)?;
                }
            }
            out.gap(if calls > 0 { 2 } else { 29 })?;
            out.text(&self.name(&rows[row]))?;
            out.text("\n")?;
        }
        out.write_all(if self.settings.brief { b"" } else { EXPLANATION.as_bytes() })
    }
}

#[cfg(test)]
mod tests {
    use super::general;

    #[test]
    fn a_sampling_period_is_printed_as_printf_does() {
        let rates = [1.0, 3.0, 100.0, 997.0, 10_000.0, 30_000.0, 1e9];
        let printf = ["1", "0.333333", "0.01", "0.00100301", "0.0001", "3.33333e-05", "1e-09"];
        assert_eq!(rates.map(|rate| general(1.0 / rate)), printf);
    }
}
