//! `--count-in`, `--count-all` and `--count`, on code that was not built with `-pg`.

mod advice;
mod exact;
mod generated;
mod gmon;
mod harmless;
mod real;
mod scale;
mod unusual;
mod writers;

use crate::support::*;

fn with_plain(name: &str, flags: &str) -> Folder {
    let folder = public_folder();
    folder.run(&format!("gcc -O2 -g -pthread src/{name}.c -o {name} {flags}"));
    folder
}
