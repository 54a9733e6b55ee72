//! The wall time of a whole `arcprof record`, over that of the same binary with glibc's mcount.

use anyhow::{Context, Result, ensure};
use arcprof_testkit::{Folder, Report};

use super::{loads, timings};

/// A name, a program and its arguments.
const LOADS: [(&str, &str, &str); 5] = [
    ("call loop", "calls", "300000000"),
    ("call loop, 8 threads", "calls", "20000000 8"),
    ("Lua", "lua", "src/workload.lua 1150"),
    ("SQLite", "sqlite", "200000"),
    (
        "LevelDB, 4 threads",
        "leveldb",
        "--db=db --threads=4 --num=100000 --write_buffer_size=100000000 --benchmarks=fillbatch,readrandom,readseq",
    ),
];

/// An mcount that only returns, and no timer.
const EMPTY: &str = ".globl mcount, __monstartup, _mcleanup\nmcount: __monstartup: _mcleanup: ret\n\
                     .section .note.GNU-stack,\"\",@progbits\n";

pub fn recording(options: &str, command: &str) -> String {
    format!("arcprof record -o run.arcprof {options} -- {command}")
}

/// The last recording's report, and its calls.
pub fn counted(folder: &Folder) -> Result<(Report, u64)> {
    let report = folder.report("run.arcprof");
    ensure!(report.json["calls_exact"] == true, "calls were lost: {}", report.notes());
    let calls = report.json["calls"].as_u64().context("no calls were counted")?;
    Ok((report, calls))
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    loads::build_small(folder);
    loads::build_large(folder)?;
    folder.write("empty.s", EMPTY);
    folder.run("gcc -shared -nostdlib empty.s -o empty.so");
    println!("\nEach ratio is that of the best times, and then that of the medians.\n");
    println!(
        "| load | calls | functions | glibc | without -pg | empty mcount | `arcprof record` | `--patch-code` |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (name, program, size) in LOADS {
        let command = format!("./{program} {size}");
        // The kernel would keep a recording waiting if it came straight after another.
        let commands = [
            format!("./{program}.plain {size}"),
            recording("", &command),
            format!("LD_PRELOAD=./empty.so {command}"),
            recording("--patch-code", &command),
            command,
        ];
        let [others @ .., [best, median]] = timings(folder, rounds, commands);
        let [plain, kept, empty, patched] = others.map(|[its_best, its_median]| {
            format!("{:.2} / {:.2}", its_best / best, its_median / median)
        });
        let (report, calls) = counted(folder)?;
        let functions =
            report.rows("functions").filter(|row| row["calls"].as_u64() > Some(0)).count();
        println!(
            "| {name} | {calls} | {functions} | {best:.2} s | {plain} | {empty} | **{kept}** | **{patched}** |"
        );
    }
    Ok(())
}
