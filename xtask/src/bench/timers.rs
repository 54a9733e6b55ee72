//! What sampling by timers costs, beside sampling by perf.

use arcprof_testkit::Folder;

use super::{loads, median, middle, side_by_side};

pub fn run(folder: &Folder, rounds: u32) {
    loads::build_small(folder);
    folder.build("short_threads", "");
    folder.write("spawns", "for round in $(seq 300); do /bin/true; done");
    println!("| CPU time, over that alone | timers | perf |\n|---|--:|--:|");
    let recording = |sampler, command| {
        format!("arcprof record --engine none --sampler {sampler} -o run.arcprof -- {command}")
    };
    for (name, command) in [
        ("Lua", "./lua.plain src/workload.lua 4000"),
        ("2,000 short threads", "./short_threads"),
        ("300 programs that do nothing", "sh spawns"),
    ] {
        let [timers, perf] = ["timer", "perf"].map(|sampler| {
            let round = |_| side_by_side(folder, &recording(sampler, command), command);
            middle((0..rounds).map(round).collect())
        });
        println!("| {name} | **{timers:.3}** | {perf:.3} |");
    }
    let [timers, perf] =
        median(folder, rounds, ["timer", "perf"].map(|sampler| recording(sampler, "true")));
    println!("\nRecording `true` takes {timers:.3} s with timers, and {perf:.3} s with perf.");
}
