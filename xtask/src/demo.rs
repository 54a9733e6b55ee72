//! arcprof beside gprof, on a program that knows its own counts.

use anyhow::{Context, Result};
use xshell::Shell;

use crate::system;

pub fn run(shell: &Shell) -> Result<()> {
    let folder = system::folder_with_arcprof(shell)?;
    let show = |line: &str| {
        println!("\n$ {line}");
        let ran = folder.run(line);
        print!("{}{}", ran.out, ran.err);
        ran.out
    };
    show("gcc -O2 -g -pg -pthread src/demo.c -o demo");
    let truth = show("./demo");
    show("gprof -b -p demo");
    let by_glibc = folder.gprof("demo");
    show("arcprof record -q -- ./demo");
    show("arcprof report");
    let (report, by_our_file) = (folder.report(""), folder.gprof("demo"));

    println!(
        "\n{:10}{:>12}{:>16}{:>12}{:>20}",
        "calls of", "true", "glibc + gprof", "arcprof", "arcprof + gprof"
    );
    for line in truth.lines() {
        let (name, calls) = line.split_once(' ').context("the demo printed something else")?;
        let [before, after] =
            [&by_glibc, &by_our_file].map(|rows| rows.get(name).map_or(0, |row| row.calls));
        println!("{name:10}{calls:>12}{before:>16}{:>12}{after:>20}", report.calls(name));
    }
    Ok(())
}
