//! The wall time of `arcprof gprof` beside GNU gprof's, on the same files.

use anyhow::{Result, ensure};
use arcprof_testkit::Folder;

use super::median;

const CALLEES: usize = 70_000;

fn commands(files: &str) -> [String; 2] {
    [format!("gprof -b {files} > gnu.txt"), format!("bin/arcprof gprof -b {files} > ours.txt")]
}

/// glibc has no room for so many arcs, so arcprof records them.
fn record_many(folder: &Folder, callees: usize) -> String {
    folder.build_many(callees, 1);
    let name = format!("many{callees}");
    folder.run(&format!("mv many {name} && bin/arcprof record -q --gmon {name}.out ./{name}"));
    format!("{name} {name}.out")
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    folder.build_lua("lua", "-pg");
    folder.run("./lua src/workload.lua 300 && mv gmon.out lua.out");
    let (many, tenfold) = (record_many(folder, CALLEES), record_many(folder, 10 * CALLEES));

    println!("\n| load | GNU gprof | `arcprof gprof` | times faster |\n|---|--:|--:|--:|");
    // One round of GNU gprof on the last takes as long as all the rest.
    for (load, files, rounds) in [
        ("Lua", "lua lua.out", 4 * rounds),
        ("Lua, `-l`", "-l lua lua.out", rounds),
        ("70,000 callees", &many, 1),
    ] {
        let [gnu, ours] = median(folder, rounds, commands(files));
        println!("| {load} | {gnu:.3} s | {ours:.3} s | **{:.1}** |", gnu / ours);
    }
    let rows = |file| folder.run(&format!("grep -c ' f[0-9]' {file}")).out;
    ensure!(rows("gnu.txt") == rows("ours.txt"), "the two texts have different numbers of rows");

    let [small, large] =
        median(folder, rounds, [many, tenfold].map(|input| commands(&input)[1].clone()));
    println!("\n700,000 callees take {large:.2} s, {:.1} times as long as 70,000.", large / small);
    Ok(())
}
