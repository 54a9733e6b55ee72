//! The time and memory that reports and merges take as their input grows.

use anyhow::Result;
use arcprof_testkit::Folder;

use super::best;

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    folder.build_many(70_000, 1);
    folder.record("--no-gmon ./many");
    let [text] = best(folder, rounds, ["arcprof report --all -o report.txt".into()]);
    println!("a text report of 70,000 functions: {text:.2} s");
    Ok(())
}
