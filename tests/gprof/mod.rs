//! `arcprof gprof`, and gmon files as input.

mod blocks;
mod damage;
mod differences;
mod doubts;
mod files;
mod machines;
mod options;
mod ordering;
mod profiles;
mod same;

use crate::support::Folder;

const OURS: &str = "arcprof gprof";

/// A text without its indices, and with the lines of each entry, and the entries, in order. Between
/// equal times, rounding decides the order in gprof's.
fn entries(text: &str) -> Vec<Vec<String>> {
    let is_index =
        |word: &&str| word.starts_with(['[', '(']) && word[1..].starts_with(char::is_numeric);
    let line = |line: &str| {
        Vec::from_iter(line.split_whitespace().filter(|word| !is_index(word))).join(" ")
    };
    fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(items);
        items.sort();
        items
    }
    let text = text.replace("called     name", "called     name\n-----\n");
    sorted(text.split("-----\n").map(|entry| sorted(entry.lines().map(line))))
}

/// Asserts that `arcprof gprof` has GNU gprof's entries, with the same lines and figures.
#[track_caller]
fn assert_same_figures(folder: &Folder, arguments: &str) {
    let [ours, theirs] =
        [OURS, "gprof"].map(|gprof| entries(&folder.run(&format!("{gprof} -b {arguments}")).out));
    assert_eq!(ours.len(), theirs.len(), "{arguments}");
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs, "{arguments}");
    }
}

/// Asserts that `arcprof gprof` prints what another gprof does, to the byte.
#[track_caller]
fn assert_same_as(folder: &Folder, gprof: &str, arguments: &str) {
    folder.run(&format!(
        "{gprof} -b {arguments} > theirs && {OURS} -b {arguments} > ours && diff theirs ours"
    ));
}
