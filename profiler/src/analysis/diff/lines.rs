//! Which source lines of a function have changed their amounts, in a source file that may have been edited.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Counts;
use crate::analysis::names;
use crate::profile::{FunctionId, Line, Location, LocationId, Profile, SourceId};

/// Parts of the paths of the standard libraries, whose inlined code is seldom what has changed.
const TOOLCHAINS: [&str; 6] =
    ["/rustc/", "/rustlib/", "/rust/deps/", "/usr/include/", "/include/c++/", "/usr/lib/"];
/// The most pairs of lines that are tried. Past this, lines are paired by their numbers.
const MOST_PAIRS: usize = 4_000_000;

pub struct LineChange {
    pub path: String,
    /// In the old profile and in the new. A line that ran in only one has no number in the other.
    pub numbers: [Option<u32>; 2],
    /// The inlined function that the line is in.
    pub inlined: Option<String>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    number: u32,
    amount: u64,
}

type Pair = [Option<Row>; 2];

/// The lines that one source function has in one file.
#[derive(Default)]
struct Passage<'a> {
    path: &'a str,
    amounts: [BTreeMap<u32, u64>; 2],
}

/// The innermost line that is the program's own, or else the outermost.
fn own_line<'a>(profile: &Profile, location: &'a Location) -> Option<&'a Line> {
    let is_own = |line: &&Line| {
        line.number != 0 && !TOOLCHAINS.iter().any(|part| profile[line.source].contains(part))
    };
    location.lines.iter().find(is_own).or(location.lines.last()).filter(|line| line.number != 0)
}

fn pair_by_number(old: &[Row], new: &[Row]) -> Vec<Pair> {
    let mut pairs = BTreeMap::<u32, Pair>::new();
    for (side, rows) in [old, new].into_iter().enumerate() {
        rows.iter().for_each(|&row| pairs.entry(row.number).or_default()[side] = Some(row));
    }
    pairs.into_values().collect()
}

/// Pairs lines in their order, so that the changes in their amounts add up to the least.
fn pair_by_amount(old: &[Row], new: &[Row]) -> Vec<Pair> {
    // At `o * width + n`: the least sum for the old lines from `o` on and the new ones from `n` on.
    let width = new.len() + 1;
    let mut least = vec![0_u64; (old.len() + 1) * width];
    // Each way on from there, with its sum. Of equal ones, the first is taken.
    let best_step = |least: &[u64], o: usize, n: usize| {
        let (from, to) = (old.get(o).copied(), new.get(n).copied());
        let steps = [[from, to], [from, None], [None, to]].into_iter();
        let sums = steps.filter(|step| *step != [None; 2]).map(|step| {
            let [before, after] = step.map(|row| row.map_or(0, |row| row.amount));
            let [o, n] = [o + usize::from(step[0].is_some()), n + usize::from(step[1].is_some())];
            // Of two ways with the same sum, the one that changes fewer lines is likelier.
            let cost = before.abs_diff(after).saturating_add((before != after).into());
            (least[o * width + n].saturating_add(cost), step)
        });
        sums.min_by_key(|&(sum, _)| sum)
    };
    for o in (0..=old.len()).rev() {
        for n in (0..=new.len()).rev() {
            least[o * width + n] = best_step(&least, o, n).map_or(0, |(sum, _)| sum);
        }
    }
    let (mut pairs, mut o, mut n) = (Vec::new(), 0, 0);
    while let Some((_, step)) = best_step(&least, o, n) {
        o += usize::from(step[0].is_some());
        n += usize::from(step[1].is_some());
        pairs.push(step);
    }
    pairs
}

/// An edit moves the lines below it, so their numbers alone can't tell which line is which.
/// `has_same_size` says that of the function's machine code.
fn pair(old: &[Row], new: &[Row], has_same_size: bool) -> Vec<Pair> {
    let shift = |(old, new): (&Row, &Row)| i64::from(new.number) - i64::from(old.number);
    let mut shifts = old.iter().zip(new).map(shift);
    let first = shifts.next();
    if old.len() == new.len() && shifts.all(|shift| Some(shift) == first) {
        return old.iter().zip(new).map(|(&old, &new)| [Some(old), Some(new)]).collect();
    }
    // If one side also has all the numbers of the other, the file is as it was, and other code has run.
    let by_number = pair_by_number(old, new);
    let is_unedited = has_same_size && by_number.len() == old.len().max(new.len());
    if is_unedited || old.len().saturating_mul(new.len()) > MOST_PAIRS {
        return by_number;
    }
    pair_by_amount(old, new)
}

/// The lines whose amounts differ between two builds of a function, the greatest growth first.
pub fn changed_lines(
    profiles: [&Profile; 2],
    instructions: &[Vec<(LocationId, u64)>; 2],
) -> Vec<LineChange> {
    // By inlined function and by the name of the file, since two builds are often in different folders.
    let mut passages = BTreeMap::<(Option<String>, &str), Passage>::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let mut sums = BTreeMap::<(Option<FunctionId>, SourceId), BTreeMap<u32, u64>>::new();
        for &(id, amount) in &instructions[side] {
            let Some(line) = own_line(profile, &profile[id]) else { continue };
            let inlined = Some(line.function).filter(|&inner| inner != profile[id].function);
            *sums.entry((inlined, line.source)).or_default().entry(line.number).or_default() +=
                amount;
        }
        for ((inlined, source), amounts) in sums {
            let path = &*profile[source];
            let inlined = inlined.map(|id| names::lasting(&profile[id].name));
            let passage =
                passages.entry((inlined, path.rsplit('/').next().unwrap_or(path))).or_default();
            passage.path = path;
            for (number, amount) in amounts {
                *passage.amounts[side].entry(number).or_default() += amount;
            }
        }
    }
    let size = |side: usize| {
        let (profile, &(id, _)) = (profiles[side], instructions[side].first()?);
        Some(profile[profile[id].function].size)
    };
    let mut changes = Vec::new();
    for ((inlined, _), Passage { path, amounts }) in passages {
        let [old, new] = amounts.map(|lines| {
            Vec::from_iter(lines.into_iter().map(|(number, amount)| Row { number, amount }))
        });
        for rows in pair(&old, &new, size(0) == size(1)) {
            let counts = Counts(rows.map(|row| Some(row.map_or(0, |row| row.amount))));
            if counts.change() != Some(0) {
                let numbers = rows.map(|row| Some(row?.number));
                changes.push(LineChange {
                    path: path.into(),
                    numbers,
                    inlined: inlined.clone(),
                    counts,
                });
            }
        }
    }
    changes.sort_by_key(|change| Reverse(change.counts.change()));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the pairs whose amounts differ, with 0 for none.
    fn changed(old: &[(u32, u64)], new: &[(u32, u64)], has_same_size: bool) -> Vec<[u32; 2]> {
        let [old, new] = [old, new].map(|rows| {
            Vec::from_iter(rows.iter().map(|&(number, amount)| Row { number, amount }))
        });
        let pairs = pair(&old, &new, has_same_size).into_iter();
        let pairs =
            pairs.filter(|[old, new]| old.map(|row| row.amount) != new.map(|row| row.amount));
        pairs.map(|rows| rows.map(|row| row.map_or(0, |row| row.number))).collect()
    }

    #[test]
    fn lines_that_have_only_moved_have_not_changed() {
        let old = [(10, 2), (11, 900), (12, 500), (14, 2)];
        assert_eq!(changed(&old, &[(13, 2), (14, 900), (15, 510), (17, 2)], false), [[12, 15]]);
        assert_eq!(
            changed(&old, &[(10, 2), (11, 70), (12, 900), (13, 500), (15, 2)], false),
            [[0, 11]]
        );
        assert_eq!(changed(&old, &[(10, 2), (11, 500), (13, 2)], false), [[11, 0]]);
        let longer = [(10, 2), (11, 70), (12, 900), (13, 2)];
        assert_eq!(changed(&[(10, 2), (11, 900), (12, 2)], &longer, false), [[0, 11]]);
    }

    #[test]
    fn a_line_that_now_runs_in_the_same_source_is_new() {
        let new = [(10, 2), (11, 900), (12, 100), (14, 2)];
        assert_eq!(changed(&[(10, 2), (12, 900), (14, 2)], &new, true), [[0, 11], [12, 12]]);
    }
}
