//! The CPU time of a whole recording with this build of arcprof, over that with another.

use std::path::Path;

use anyhow::Result;
use arcprof_testkit::Folder;

use super::{loads, middle, side_by_side};

/// A name, and the arguments of `record`.
const LOADS: [(&str, &str); 4] = [
    ("Call loop", "-- ./calls 1000000000"),
    ("Lua with `-pg`", "-- ./lua src/workload.lua 1000"),
    ("Lua, counted without `-pg`", "--count-in lua -- ./lua.plain src/workload.lua 1000"),
    ("Lua, only sampled", "--engine none -- ./lua.plain src/workload.lua 1000"),
];

pub fn run(folder: &Folder, rounds: u32, other: &Path) -> Result<()> {
    std::os::unix::fs::symlink(other, folder.path("bin/other"))?;
    loads::build_small(folder);
    println!("| load | over the other build | over itself |\n|---|--:|--:|");
    for (name, arguments) in LOADS {
        let recording =
            |program, output| format!("{program} record --no-gmon -o {output}.arcprof {arguments}");
        let ours = recording("arcprof", "ours");
        let [change, noise] = ["other", "arcprof"].map(|program| {
            let theirs = recording(program, "theirs");
            // The one that starts first pays the kernel for setting up perf, so they take turns.
            let round = |_| {
                (side_by_side(folder, &ours, &theirs) / side_by_side(folder, &theirs, &ours)).sqrt()
            };
            middle((0..rounds).map(round).collect())
        });
        println!("| {name} | **{change:.3}** | {noise:.3} |");
    }
    Ok(())
}
