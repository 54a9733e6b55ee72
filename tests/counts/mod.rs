//! Reading counts of instructions: the views, the exports, and the check for CI.

mod check;
mod exports;
mod recipe;
mod views;

use serde_json::Value;

use crate::support::*;

const OPTIONS: &str = "--instructions --count-in sieve --region 'bench_*'";

/// Has `sieve`, and a recording of 4,000 turns as `old`.
fn with_sieve(flags: &str) -> Folder {
    let folder = folder();
    folder.run(&format!("gcc -g {flags} src/sieve.c -o sieve"));
    record(&folder, "old", "./sieve 4000");
    folder
}

#[track_caller]
fn record(folder: &Folder, name: &str, command: &str) {
    folder.run(&format!("arcprof record {OPTIONS} -o {name} {command}"));
}

#[track_caller]
fn json(folder: &Folder, command: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("arcprof {command} --format json")).out).unwrap()
}

/// The number of the first line of a file that has these words.
fn line_with(folder: &Folder, file: &str, words: &str) -> usize {
    let text = std::fs::read_to_string(folder.path(file)).unwrap();
    1 + text.lines().position(|line| line.contains(words)).unwrap()
}

/// The instructions of a function's own code.
#[track_caller]
fn executed(report: &Report, name: &str) -> u64 {
    report.function(name)["self_instructions"].as_u64().unwrap()
}
