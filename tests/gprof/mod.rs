//! `arcprof gprof`, and gmon files as input.

mod damage;
mod differences;
mod doubts;
mod options;
mod profiles;
mod same;

use crate::support::Folder;

const OURS: &str = "arcprof gprof";

/// Asserts that `arcprof gprof` prints what another gprof does, to the byte.
#[track_caller]
fn assert_same_as(folder: &Folder, gprof: &str, arguments: &str) {
    folder.run(&format!(
        "{gprof} -b {arguments} > theirs && {OURS} -b {arguments} > ours && diff theirs ours"
    ));
}
