//! What a recording costs besides counting: its start and end, sampling, uprobes, and memory.

use anyhow::{Context, Result, ensure};
use arcprof_testkit::Folder;

use super::record::{counted, recording};
use super::{best, loads};
use crate::system;

fn fixed(folder: &Folder, rounds: u32) {
    folder.build("abnormal_end", "").build_many(70_000, 1);
    println!("\n| program | alone | added |\n|---|--:|--:|");
    for (name, command) in [
        ("a 0.3 s run", "./abnormal_end return"),
        ("70,000 functions, with debug information", "./many"),
    ] {
        let [ours, alone] = best(folder, rounds, [recording("", command), command.into()]);
        println!("| {name} | {alone:.2} s | {:.0} ms |", 1e3 * (ours - alone));
    }
}

fn sampling(folder: &Folder, rounds: u32) {
    let at =
        |rate| recording(&format!("--engine none -F {rate}"), "./lua.plain src/workload.lua 1500");
    let [often, seldom] = best(folder, rounds, [at(1000), at(1)]);
    println!("\nLua sampled at 1000 Hz over 1 Hz: {:.3}.", often / seldom);
}

fn uprobes(folder: &Folder, rounds: u32) -> Result<()> {
    let libc = folder
        .run("gcc -O2 src/empty_probe.c -o empty_probe && gcc -print-file-name=libc.so.6")
        .out;
    let code = folder.run(&format!("objdump -dF --disassemble=_mcount {}", libc.trim())).out;
    // glibc's code is at the same offsets in its file as in memory.
    let site =
        code.lines().find(|line| line.contains("\tcall ")).and_then(|line| line.split(':').next());
    let empty =
        format!("./empty_probe {} 0x{}", libc.trim(), site.context("mcount makes no call")?.trim());
    println!(
        "\n| load | calls | `uprobe` over glibc | a call | over an empty eBPF program |\n|---|--:|--:|--:|--:|"
    );
    for (name, command) in [("call loop", "./calls 5000000"), ("Lua", "./lua src/workload.lua 18")]
    {
        let commands =
            [recording("--engine uprobe", command), format!("{empty} {command}"), command.into()];
        let ([ours, empty, glibc], (_, calls)) = (best(folder, rounds, commands), counted(folder)?);
        println!(
            "| {name} | {calls} | {:.0} | {:.0} ns | {:.2} |",
            ours / glibc,
            ours * 1e9 / calls as f64,
            ours / empty
        );
    }
    Ok(())
}

fn scale(folder: &Folder) -> Result<()> {
    println!("\n| load | wall time | peak memory | profile |\n|---|--:|--:|--:|");
    let row = |name: &str, command: &str| {
        let [seconds] =
            best(folder, 1, [format!("env time -f %M -o memory {}", recording("", command))]);
        let memory: u64 = folder.run("cat memory").out.trim().parse()?;
        let size = folder.path("run.arcprof").metadata()?.len();
        println!("| {name} | {seconds:.2} s | {} MiB | {} KiB |", memory / 1024, size / 1024);
        counted(folder).map(drop)
    };
    row("Lua", "./lua src/workload.lua 600")?;
    row("Lua, ten times as long", "./lua src/workload.lua 6000")?;
    for sites in [100, 1000] {
        folder.build_many(1000, sites);
        row(&format!("{} arcs", 1000 * sites), "./many")?;
    }
    folder.build("puppet", "");
    for threads in [400, 4000] {
        folder.write("orders", format!("idle {threads}\nwake 100000\n"));
        row(&format!("{threads} threads"), "./puppet < orders")?;
    }
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    loads::build_small(folder);
    fixed(folder, rounds);
    sampling(folder, rounds);
    uprobes(folder, rounds)?;
    scale(folder)
}
