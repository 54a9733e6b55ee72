//! How much a profile may hold. A few bytes of payload can stand for a large row, and a few bytes
//! of file for a large payload, so the rows are counted before any is made.

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail, ensure};

const MILLION: u64 = 1_000_000;

/// The tables, by their tags from 1, with their limits in millions of rows.
const TABLES: [(&str, u64); 18] = [
    ("runs", 1),
    ("modules", 1),
    ("source files", 10),
    ("functions", 10),
    ("locations", 100),
    ("stack frames", 100),
    ("processes", 10),
    ("threads", 10),
    ("arcs", 100),
    ("stacks", 100),
    ("waits", 100),
    ("timings", 100),
    ("slow calls", 100),
    ("measures", 1),
    ("blocks", 100),
    ("coverages", 1),
    ("regions", 1),
    ("rows of amounts", 100),
];
const RUNS: u64 = 1;
const FUNCTIONS: u64 = 4;
const LOCATIONS: u64 = 5;
const PROCESSES: u64 = 7;
const BLOCKS: u64 = 15;
const COVERAGES: u64 = 16;
/// The tag of a word of a process's command.
const WORD: u64 = 8;
const CGROUP: u64 = 20;
/// For the entries of all the lists within rows.
const LISTS: (&str, u64) = ("entries in lists, such as lines", 100);

/// The rows of a payload, or of its pieces so far.
#[derive(Default)]
pub struct Census {
    rows: [u64; TABLES.len()],
    entries: u64,
}

fn count(counter: &mut u64, more: u64, (what, millions): (&str, u64)) -> Result<()> {
    *counter = counter.saturating_add(more);
    ensure!(*counter <= millions * MILLION, "it is past the limit of {millions} million {what}");
    Ok(())
}

pub const MALFORMED: &str = "its payload is malformed";

fn varint(input: &mut impl BufRead) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let Some(&byte) = input.fill_buf()?.first() else { break };
        input.consume(1);
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!(MALFORMED)
}

/// Visits the tag and the bytes of each field that has a length.
fn each_field<R: BufRead>(
    input: &mut R,
    mut visit: impl FnMut(u64, &mut io::Take<&mut R>) -> Result<()>,
) -> Result<()> {
    while !input.fill_buf()?.is_empty() {
        let key = varint(input)?;
        let (tag @ 1.., kind) = (key >> 3, key & 7) else { bail!(MALFORMED) };
        let length = match kind {
            0 => varint(input).map(|_| 0)?,
            1 => 8,
            2 => varint(input)?,
            5 => 4,
            _ => bail!(MALFORMED),
        };
        let mut bytes = input.by_ref().take(length);
        if kind == 2 {
            visit(tag, &mut bytes)?;
        }
        while let rest @ 1.. = bytes.fill_buf()?.len() {
            bytes.consume(rest);
        }
        ensure!(bytes.limit() == 0, MALFORMED);
    }
    Ok(())
}

impl Census {
    /// Stops at the first row that is too many.
    pub fn add(&mut self, mut payload: impl BufRead) -> Result<()> {
        let Census { rows, entries } = self;
        each_field(&mut payload, |tag, row| {
            let Some((rows, table)) = rows.iter_mut().zip(TABLES).nth(tag as usize - 1) else {
                return Ok(());
            };
            count(rows, 1, table)?;
            match tag {
                RUNS | LOCATIONS => each_field(row, |_, _| count(entries, 1, LISTS)),
                // Its symbol and its name come first.
                FUNCTIONS => each_field(row, |tag, _| count(entries, (tag > 3).into(), LISTS)),
                // Its lists follow its name. All but its command are of numbers that take a byte or more.
                PROCESSES => each_field(row, |tag, list| match tag {
                    ..=3 | CGROUP => Ok(()),
                    WORD => count(entries, 1, LISTS),
                    _ => count(entries, list.limit(), LISTS),
                }),
                BLOCKS | COVERAGES => count(entries, row.limit(), LISTS),
                _ => Ok(()),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_takes_its_limit_and_not_one_row_more() {
        let (mut census, module) = (Census::default(), [2 << 3 | 2, 0]);
        census.add(&module.repeat(MILLION as usize)[..]).unwrap();
        let refusal = census.add(&module[..]).unwrap_err();
        assert_eq!(refusal.to_string(), "it is past the limit of 1 million modules");
    }

    #[test]
    fn the_fields_of_a_later_version_are_passed_over() {
        let field = |kind: u8, value: &[u8]| [&[0xf8 | kind, 7], value].concat();
        let later = [field(0, &[0xff, 1]), field(1, &[1; 8]), field(2, &[1, 0]), field(5, &[1; 4])];
        let later = later.concat();
        let mut census = Census::default();
        census.add(&[&later[..], &[0x0a, 2, 0x0a, 0]].concat()[..]).unwrap();
        assert_eq!((census.rows.iter().sum::<u64>(), census.entries), (1, 1));
    }
}
