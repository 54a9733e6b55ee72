//! The CPU time of a whole recording over that of the build without `-pg`, with both at once on one core.

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Talk};

use super::record::{counted, recording};
use super::{loads, median, middle, side_by_side};

const LUA: &str = "src/workload.lua 1000";
const SQLITE: &str = "400000";
const PYTHON: &str = "/usr/bin/python3 src/workload.py";
const PERL: &str = "/usr/bin/perl src/workload.pl";

/// The median CPU time of the first command over the second's.
fn ratio(folder: &Folder, rounds: u32, ours: &str, theirs: &str) -> f64 {
    middle((0..rounds).map(|_| side_by_side(folder, ours, theirs)).collect())
}

fn launched(folder: &Folder, rounds: u32) -> Result<()> {
    let own = |program: &str, size| {
        (
            format!("./{program} {size}"),
            format!("./{}.plain {size}", program.trim_end_matches(".plain")),
        )
    };
    let debians = |command: &str| (command.to_owned(), command.to_owned());
    println!("\n| load | calls | `arcprof record` | `perf record -g` |\n|---|--:|--:|--:|");
    for (name, options, (command, plain)) in [
        ("Lua without `-pg`", "--count-in lua", own("lua.plain", LUA)),
        ("SQLite without `-pg`", "--count-in sqlite", own("sqlite.plain", SQLITE)),
        ("Debian's Python", "--count-in python3", debians(PYTHON)),
        ("Debian's Perl", "--count-in perl", debians(PERL)),
        ("Lua with `-pg`", "--patch-code", own("lua", LUA)),
        ("The same, as a library", "--patch-code", own("lua-shared", LUA)),
        ("The same, static", "--patch-code", own("lua-static", LUA)),
        ("SQLite with `-pg`", "--patch-code", own("sqlite", SQLITE)),
    ] {
        let ours =
            ratio(folder, rounds, &recording(&format!("--no-gmon {options}"), &command), &plain);
        let perf = format!("perf record -g -N -e cpu-clock -F 1000 -o perf.data {plain}");
        let perf = which::which("perf").map_or("not installed".into(), |_| {
            format!("{:.2}", ratio(folder, rounds, &perf, &plain))
        });
        println!(
            "| {name} | {} million | **{ours:.2}** | {perf} |",
            counted(folder)?.1 / 1_000_000
        );
    }
    Ok(())
}

fn running(folder: &Folder, rounds: u32) -> Result<()> {
    const CALLS: u64 = 200_000_000;
    folder.run("mkdir served && cp calls served");
    let mut daemon = Talk::start(
        folder,
        "arcprof daemon --output-dir out --socket sock --match \"$PWD/served\" 2>&1",
    );
    daemon.hear_until("ready");
    let served =
        ratio(folder, rounds, &format!("served/calls {CALLS}"), &format!("./calls {CALLS}"));
    daemon.interrupt();
    ensure!(
        folder.report("out").calls("leaf") == u64::from(rounds) * CALLS,
        "the daemon lost calls"
    );
    let attached =
        format!("./calls {CALLS} & arcprof record -q --no-gmon -o run.arcprof -p $!; wait");
    let attached = ratio(folder, rounds, &attached, &format!("./calls {CALLS}"));
    println!(
        "\nA call loop over glibc's mcount: {served:.2} under the daemon, and {attached:.2} attached, with the attach."
    );
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    loads::build_small(folder);
    loads::build_large(folder)?;
    for (ending, flag) in [("", "-pg"), (".plain", "")] {
        folder.build_lua(&format!("lua-static{ending}"), &format!("-static {flag}"));
        folder.build_lua_as_library(&format!("lua-shared{ending}"), flag);
    }
    launched(folder, rounds)?;
    running(folder, rounds)?;
    let compiler = format!(
        "{} -quiet /dev/null -o /dev/null",
        folder.run("g++ -print-prog-name=cc1plus").out.trim()
    );
    let [alone, counted] = median(
        folder,
        rounds,
        [compiler.clone(), recording("--no-gmon --count-in cc1plus", &compiler)],
    );
    println!("Starting cc1plus under --count-in adds {:.2} s.", counted - alone);
    Ok(())
}
