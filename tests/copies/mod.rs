//! `record --instructions` and `--region`, for which the program runs in copies of its functions.

mod exact;
mod harmless;
mod real;
mod regions;

use crate::support::*;

fn with_plain(name: &str, flags: &str) -> Folder {
    let folder = public_folder();
    folder.run(&format!("gcc -O2 -g -pthread src/{name}.c -o {name} {flags}"));
    folder
}

/// The instructions of one call of `walk`, in `turns.c`.
fn walk(turns: u64) -> u64 {
    2 + 5 * turns + turns / 4
}
