//! The CPU time of a whole `record --instructions` over that of the plain run, beside valgrind's tools.

use anyhow::{Result, ensure};
use arcprof_testkit::Folder;

use super::record::recording;
use super::{loads, middle, side_by_side};

/// A name and a command.
const LOADS: [(&str, &str); 6] = [
    ("Lua", "./lua.plain src/workload.lua 1000"),
    ("SQLite", "./sqlite.plain 400000"),
    ("Debian's Python", "/usr/bin/python3 src/workload.py"),
    ("Debian's Perl", "/usr/bin/perl src/workload.pl"),
    ("Call loop", "./calls.plain 800000000 1"),
    ("The same in 8 threads", "./calls.plain 100000000 8"),
];
const VALGRINDS: [&str; 2] = [
    "valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null",
    "valgrind --tool=callgrind --callgrind-out-file=/dev/null",
];

fn costs(folder: &Folder, rounds: u32) -> Result<()> {
    println!(
        "\n| load | instructions | `--instructions` | with no cache | cachegrind | callgrind |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, command) in LOADS {
        let ours = recording("--instructions", command);
        let ratio =
            |ours: &str| middle((0..rounds).map(|_| side_by_side(folder, ours, command)).collect());
        let first = ratio(&format!("rm -rf \"$XDG_CACHE_HOME\"; {ours}"));
        let later = ratio(&ours);
        let report = folder.report("run.arcprof");
        ensure!(report.json["instructions_exact"] == true, "{name}: {}", report.notes());
        let [cachegrind, callgrind] =
            VALGRINDS.map(|tool| side_by_side(folder, &format!("{tool} {command}"), command));
        println!(
            "| {name} | {:.1} billion | **{later:.2}** | {first:.2} | {cachegrind:.1} | {callgrind:.1} |",
            report.number("instructions") / 1e9
        );
    }
    Ok(())
}

fn agreement(folder: &Folder) {
    folder.run("rustc --edition 2024 -O src/ledger.rs");
    println!("\n| program | functions with callgrind's count | with `rep` | others | uncounted |");
    println!("|---|--:|--:|--:|--:|");
    for (program, arguments) in
        [("lua.plain", "src/workload.lua 20"), ("sqlite.plain", "5000"), ("ledger", "")]
    {
        let command = format!("./{program} {arguments}");
        let truth = folder.instructions_by_callgrind(program, &command);
        let with_rep = folder.functions_with_rep(program);
        let found = folder
            .record(&format!("--instructions {command}"))
            .compare_instructions(program, &truth);
        let repeating =
            found.different.iter().filter(|(symbol, ..)| with_rep.contains(symbol)).count();
        let (equal, others) = (found.equal, found.different.len() - repeating);
        println!("| {program} | {equal} | {repeating} | {others} | {} |", found.uncounted.len());
    }
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    loads::build_small(folder);
    loads::build_large(folder)?;
    costs(folder, rounds)?;
    agreement(folder);
    Ok(())
}
